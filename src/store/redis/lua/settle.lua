-- Ends an attempt, a call, or both. The text argument is the row of usage that the charge is for.

local MAX_MODELS, DECAY_MICROS = 16, 30e6
local sequence, held, margin, charged, book, offset = read_message()
local settlements_sent, is_admitted, keeps_record, is_completed, next_trial, took, estimate, c1, c2, c3, c4,
  unseen_endings, d1, d2, d3, d4, u1, u2, u3, u4, u5, u6, u7, u8 = struct.unpack('<dddddddddddddddddddddddd', ARGV[2], offset)
is_admitted, keeps_record, is_completed = is_admitted == 1, keeps_record == 1, is_completed == 1
next_trial, unseen_endings = optional(next_trial), optional(unseen_endings)
local charge, doubt, usage = { c1, c2, c3, c4 }, { d1, d2, d3, d4 }, { u1, u2, u3, u4, u5, u6, u7, u8 }
local model = string.match(TEXT, '^.-\t.-\t(.*)$')
local tokens = charge[INPUT] + charge[OUTPUT]
local share = { 1, charge[INPUT], charge[OUTPUT], charge[NANOS] }

local lease = read(OPERATION_KEY)
-- A lease that was admitted and has no record has been closed, by an earlier copy of this message.
if not lease and is_admitted then return { UNCHANGED } end
lease = lease or new_lease()
lease.settled = lease.settled or {}
for _, earlier in ipairs(lease.settled) do
  if earlier == sequence then return { UNCHANGED } end
end
table.insert(lease.settled, sequence)
-- The message that came first has brought the totals, but not the rest of what this one says.
local is_overtaken = sequence < lease.sequence

local function attribute(account, model)
  local models = account.models or {}
  account.models = models
  for _, entry in ipairs(models) do
    if entry[1] == model then return shift(entry[2], NOTHING, share) end
  end
  if #models >= MAX_MODELS and model ~= '*' then return attribute(account, '*') end
  models[#models + 1] = { model, { unpack(share) } }
end

-- As `SpendRate::add`.
local function add_to_rate(account)
  local ahead = (account.rate or 0) - now * 1000
  local sum = (ahead > 0 and math.exp(min(ahead / DECAY_MICROS, 42)) or 0) + charge[NANOS]
  account.rate = now * 1000 + floor(DECAY_MICROS * math.log(sum))
end

local opened, chain = open_chain(true)
if not is_overtaken then
  reconcile(chain, lease, sequence, held, margin, charged)
  lease.reply = nil
end
for _, level in ipairs(chain) do
  local account, tpm = level.account, level.terms.tpm
  -- The terms on show are those of the latest envelope, which may not be this call's.
  account.terms = level.earlier_terms or account.terms
  if tpm then
    local refunded = max(0, (account.tokens or 0) - refill_time(max(0, estimate - tokens), tpm))
    account.tokens = consume(refunded, max(0, tokens - estimate), tpm)
  end
  if not level.is_shared and (tokens > 0 or charge[NANOS] > 0) then attribute(account, model) end
  if charge[NANOS] > 0 then
    add_to_rate(account)
    level.has_new_rate = true
  end
  if unseen_endings then add_unseen(account, unseen_endings, doubt) end
  if is_completed then
    local recent, usual = account.recent_output or 0, account.usual_output or 0
    account.failures, account.unseen_endings = nil, nil
    for _ = 1, account.doubt and 2 or 0 do shift(account.doubt, charge, NOTHING) end
    for at, amount in ipairs(level.is_shared and account.doubt or {}) do account.doubt[at] = amount - floor(amount / 8) end
    account.usual_output = usual == 0 and charge[OUTPUT] or usual - floor(usual / 4) + floor(charge[OUTPUT] / 4)
    account.recent_output = max(recent - floor(recent / 8), charge[OUTPUT])
  end
end
if next_trial then
  -- A failure counts only for the caller's own account, and calls that fail together count once.
  local own = chain[#chain].account
  local failures, since_last = own.failures or 0, next_trial - (own.next_trial or 0)
  local max_reordering = 5000
  if failures == 0 or since_last < -max_reordering or since_last >= took then
    own.failures, own.next_trial = failures + 1, next_trial
  end
end
write_chain(chain, true)
if usage[1] > 0 then change_usage(book, TEXT, usage, plus, now) end

if is_overtaken then
  call('SET', OPERATION_KEY, cmsgpack.pack(lease), 'KEEPTTL')
elseif held[CALLS] + held[INPUT] + held[OUTPUT] + held[NANOS] > 0 then
  write_lease(lease, chain, server_time())
else
  call('ZREM', LEASES, OPERATION_KEY)
  if keeps_record or #lease.settled < settlements_sent then
    call('SET', OPERATION_KEY, cmsgpack.pack(lease), 'PX', integer(HOUR))
  else
    call('DEL', OPERATION_KEY)
  end
end
return { opened }
