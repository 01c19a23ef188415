-- Reserves for one attempt. The reply is what `Reply::opened` and `Reply::verdict` read.
-- The text argument is the row of usage that a forfeit is charged to.

local WAIT, DENY, ADMIT = 0, 1, 2
local sequence, held, margin, charged, book, offset = read_message()
local request
do
  local opens, iteration, observes, is_strict, most_tokens, most_usd, likely_tokens, likely_usd, least_tokens, least_usd,
    output, choices, output_rate, sharing, cache_loss, cooldown, least_output, loop_length, rest =
    struct.unpack('<dddddddddddddddddd', ARGV[2], offset)
  offset, request = rest, {
    opens = opens == 1, iteration = iteration == 1, observes = observes == 1, is_strict = is_strict == 1,
    most = { most_tokens, most_usd }, likely = { likely_tokens, likely_usd }, least = { least_tokens, least_usd },
    output = output, choices = choices, output_rate = output_rate, sharing = sharing, cache_loss = cache_loss,
    cooldown = cooldown, least_output = optional(least_output), loop_length = optional(loop_length),
  }
end

local time = server_time()
local lease = read(OPERATION_KEY)
-- A repeat gets the same answer. If a later message came first, nobody waits for this one.
if lease and sequence <= lease.sequence then
  return sequence == lease.sequence and lease.reply or { UNCHANGED, WAIT, 0 }
end

local opened, chain = open_chain(false)
if not chain then return { opened } end
local was_leased = lease
lease = lease or new_lease()
reconcile(chain, lease, sequence, held, margin, charged)
local is_owed = was_leased or charged[INPUT] + charged[OUTPUT] > 0

local cap, denial, busy_at
for at, level in ipairs(chain) do
  level.limits, level.winds_down = limits_with_grant(level), struct.unpack('<d', ARGV[2], offset + 8 * (at - 1)) == 1
  if level.account.killed and not denial then denial = { at - 1, KILL, 0, 0, -1 } end
end
local is_waived = request.observes and not denial
local ceilings, usd_left = ceilings_of(chain)
if not denial then cap, denial, busy_at = fit(chain, ceilings, request) end
if denial then
  denial[DENIAL_LEFT], denial[DENIAL_NEEDED] = denial[DENIAL_LEFT] or 0, denial[DENIAL_NEEDED] or 0
  denial[#denial + 1] = not is_waived and usd_left or -1
end

local function refuse(reply)
  if is_owed then
    lease.reply = reply
    write_lease(lease, chain, time)
  end
  write_chain(chain, is_owed)
  return reply
end

-- What it waits for may be held by a node that has died.
if busy_at and not is_waived then return refuse({ opened, WAIT, busy_at, #lapsed_leases(time) }) end
if denial and not is_waived then
  local from, limit = denial[DENIAL_LEVEL] + 1, denial[DENIAL_LIMIT]
  for at = from, limit < RPM and not request.least_output and #chain or 0 do
    local account = chain[at].account
    local is_same = account.tripped and account.tripped[1] == limit and account.tripped[2] == at - from
    local is_new_loop = limit == LOOP and at == from and not account.looped
    account.tripped, account.looped = { limit, at - from }, account.looped or is_new_loop or nil
    chain[at].is_changed = chain[at].is_changed or not is_same or is_new_loop
  end
  return refuse({ opened, DENY, unpack(denial) })
end

local by_spend, low_at = wind_down(chain, ceilings, request)
local own, narrowest = chain[#chain].account, tool_access(chain, by_spend)
local output = not request.observes and cap or request.output
local hold = spend_of(request, request.most, output)
local spare = { unpack(hold) }
local assumed, unseen_endings = assume(chain, request, output)
shift(spare, assumed, NOTHING)
lease.reply = {
  opened, ADMIT, hold[CALLS], hold[INPUT], hold[OUTPUT], hold[NANOS], spare[CALLS], spare[INPUT], spare[OUTPUT], spare[NANOS],
  unseen_endings, cap or -1, usd_left or -1, iterations(own) + 1, narrowest, (low_at or 0) - 1,
  own.wound_down and 1 or 0, denial and 1 or 0, unpack(denial or {}),
}
if request.iteration and not request.observes then
  if narrowest > FULL then own.wound_down = true end
  for at, level in ipairs(chain) do level.account.is_low = level.winds_down and low_at == at or nil end
end
for _, level in ipairs(chain) do
  local account, terms = level.account, level.terms
  if request.iteration then
    if not level.is_shared then account.tripped = nil end
    if has_spent_failures(account, terms) then account.next_trial = now + request.cooldown end
  end
  shift(account.held, NOTHING, hold)
  if terms.rpm and request.opens then account.requests = consume(account.requests, 1, terms.rpm) end
  if terms.tpm then account.tokens = consume(account.tokens, hold[INPUT] - spare[INPUT], terms.tpm) end
end
shift(lease.held, NOTHING, hold)
shift(lease.margin, NOTHING, spare)
lease.unseen_endings, lease.book, lease.row = unseen_endings, book, TEXT
write_lease(lease, chain, time)
write_chain(chain, true)
return lease.reply
