-- Reserves for one attempt. The reply is what `Reply::opened` and `Reply::verdict` read.

local WAIT, DENY, ADMIT = 0, 1, 2
local sequence, held, charged = take(), take_spend(), take_spend()
local request = {
  opens = take() == 1, iteration = take() == 1, observes = take() == 1, input = take(), output = take(),
  choices = take(), input_rate = take(), output_rate = take(), cooldown = take(), loop_length = take(),
}

local time = server_time()
forfeit_lapsed(time)
local lease = read(OPERATION_KEY)
-- A repeat gets the same answer. If a later message came first, nobody waits for this one.
if lease and sequence <= lease.sequence then
  return sequence == lease.sequence and lease.reply or { UNCHANGED, WAIT, 0 }
end

local opened, chain = open_chain(false)
if not chain then return { opened } end
local was_leased = lease
lease = lease or new_lease()
reconcile(chain, lease, sequence, held, charged)
local is_owed = was_leased or charged[INPUT] + charged[OUTPUT] > 0

local cap, denial, busy_at
for at, level in ipairs(chain) do
  level.limits = limits_with_grant(level)
  if level.account.killed and not denial then denial = { at - 1, KILL, 0, 0, -1 } end
end
local is_waived = request.observes and not denial
if not denial then cap, denial, busy_at = fit(chain, request) end

local function refuse(reply)
  if is_owed then
    lease.reply = reply
    write_lease(lease, chain, time)
  end
  write_chain(chain, is_owed)
  return reply
end

if busy_at and not is_waived then return refuse({ opened, WAIT, busy_at }) end
if denial and not is_waived then
  local from, limit = denial[DENIAL_LEVEL] + 1, denial[DENIAL_LIMIT]
  for at = from, limit < RPM and #chain or 0 do
    local account = chain[at].account
    local is_same = account.tripped and account.tripped[1] == limit and account.tripped[2] == at - from
    local is_new_loop = limit == LOOP and at == from and not account.looped
    account.tripped, account.looped = { limit, at - from }, account.looped or is_new_loop or nil
    chain[at].is_changed = chain[at].is_changed or not is_same or is_new_loop
  end
  return refuse({ opened, DENY, unpack(denial) })
end

local own, narrowest = chain[#chain].account, tool_access(chain)
local output = min(MAX_AMOUNT, (not request.observes and cap or request.output) * request.choices)
local hold = { request.iteration and 1 or 0, request.input, output, cost(request, output) }
lease.reply = {
  opened, ADMIT, hold[CALLS], hold[INPUT], hold[OUTPUT], hold[NANOS], cap or -1, iterations(own) + 1, narrowest,
  own.wound_down and 1 or 0, denial and 1 or 0, unpack(denial or {}),
}
if request.iteration and narrowest > 0 and not request.observes then own.wound_down = true end
for _, level in ipairs(chain) do
  local account, terms = level.account, level.terms
  if request.iteration then
    account.tripped = nil
    if has_spent_failures(account, terms) then account.next_trial = now + request.cooldown end
  end
  shift(account.held, zero_spend(), hold)
  if terms.rpm and request.opens then account.requests = consume(account.requests, 1, terms.rpm) end
  if terms.tpm then account.tokens = consume(account.tokens, request.input, terms.tpm) end
end
shift(lease.held, zero_spend(), hold)
write_lease(lease, chain, time)
write_chain(chain, true)
return lease.reply
