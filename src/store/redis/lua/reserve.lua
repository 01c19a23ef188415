-- Reserves for one attempt. The reply is what `Reply::opening` and `Reply::verdict` read.

local WAIT, DENY, GRANT = 0, 1, 2
local sequence, held, charged = take(), take_spend(), take_spend()
local ask = {
  opens = take() == 1, iteration = take() == 1, observes = take() == 1, input = take(), output = take(),
  choices = take(), input_rate = take(), output_rate = take(), cooldown = take(), loop_length = take(),
}

local time = server_time()
forfeit_lapsed(time)
local lease = read(OWN_KEY)
-- A repeat gets the same answer. If a later message came first, nobody waits for this one.
if lease and sequence <= lease.sequence then
  return sequence == lease.sequence and lease.reply or { UNCHANGED, WAIT, 0 }
end

local opening, chain = open_chain(false)
if not chain then return { opening } end
local was_leased = lease
lease = lease or new_lease()
reconcile(chain, lease, sequence, held, charged)
local is_owed = was_leased or charged[INPUT] + charged[OUTPUT] > 0

local cap, denial, busy_at
for at, level in ipairs(chain) do
  level.limits = raise_limits(level)
  if level.account.killed and not denial then denial = { at - 1, KILL, 0, 0, -1 } end
end
local is_waived = ask.observes and not denial
if not denial then cap, denial, busy_at = fit(chain, ask) end

local function refuse(reply)
  if is_owed then
    lease.reply = reply
    write_lease(lease, chain, time)
  end
  write_chain(chain, is_owed)
  return reply
end

if busy_at and not is_waived then return refuse({ opening, WAIT, busy_at }) end
if denial and not is_waived then
  local from, limit = denial[DENIAL_LEVEL] + 1, denial[DENIAL_LIMIT]
  for at = from, limit < RPM and #chain or 0 do
    local account = chain[at].account
    local is_same = account.tripped and account.tripped[1] == limit and account.tripped[2] == at - from
    local is_new_loop = limit == LOOP and at == from and not account.looped
    account.tripped, account.looped = { limit, at - from }, account.looped or is_new_loop or nil
    chain[at].is_changed = chain[at].is_changed or not is_same or is_new_loop
  end
  return refuse({ opening, DENY, unpack(denial) })
end

local own, narrowest = chain[#chain].account, latitude(chain)
local output = min(MOST, (not ask.observes and cap or ask.output) * ask.choices)
local hold = { ask.iteration and 1 or 0, ask.input, output, cost(ask, output) }
lease.reply = {
  opening, GRANT, hold[CALLS], hold[INPUT], hold[OUTPUT], hold[NANOS], cap or -1, iterations(own) + 1, narrowest,
  own.wound_down and 1 or 0, denial and 1 or 0, unpack(denial or {}),
}
if ask.iteration and narrowest > 0 and not ask.observes then own.wound_down = true end
for _, level in ipairs(chain) do
  local account, terms = level.account, level.terms
  if ask.iteration then
    account.tripped = nil
    if has_spent_failures(account, terms) then account.next_trial = now + ask.cooldown end
  end
  shift(account.held, nothing(), hold)
  if terms.rpm and ask.opens then account.requests = drawn(account.requests, 1, terms.rpm) end
  if terms.tpm then account.tokens = drawn(account.tokens, ask.input, terms.tpm) end
end
shift(lease.held, nothing(), hold)
write_lease(lease, chain, time)
write_chain(chain, true)
return lease.reply
