-- Ends an attempt, a call, or both. ARGV[3] is the model that the charge is for.

local MAX_MODELS = 16
local sequence, held, charged = take(), take_spend(), take_spend()
local is_granted, keeps_record, is_completed, next_trial = take() == 1, take() == 1, take() == 1, take()
local estimate, charge = take(), take_spend()
local tokens = charge[2] + charge[3]

local lease = read(OWN_KEY)
-- A lease that was granted and has no record has been closed, by an earlier copy of this message.
if lease and sequence <= lease.sequence or not lease and is_granted then return { UNCHANGED } end

local function attribute(account, model)
  local models = account.models or {}
  account.models = models
  for _, entry in ipairs(models) do
    if entry[1] == model then return shift(entry[2], nothing(), { 1, charge[2], charge[3], charge[4] }) end
  end
  if #models >= MAX_MODELS and model ~= '*' then return attribute(account, '*') end
  models[#models + 1] = { model, { 1, charge[2], charge[3], charge[4] } }
end

local opening, chain = open_chain(true)
lease = lease or new_lease()
reconcile(chain, lease, sequence, held, charged)
for _, level in ipairs(chain) do
  local account, tpm = level.account, level.terms.tpm
  -- The terms on show are those of the latest envelope, which may not be this call's.
  account.terms = level.earlier_terms or account.terms
  if tpm then
    local refunded = max(0, (account.tokens or 0) - worth(max(0, estimate - tokens), tpm))
    account.tokens = drawn(refunded, max(0, tokens - estimate), tpm)
  end
  if tokens > 0 then attribute(account, ARGV[3]) end
  if is_completed then account.failures = nil end
  if next_trial then account.failures, account.next_trial = (account.failures or 0) + 1, next_trial end
end
write_chain(chain, true)

lease.reply = nil
if held[1] + held[2] + held[3] + held[4] > 0 then
  write_lease(lease, chain, server_time())
else
  call('ZREM', LEASES, OWN_KEY)
  if keeps_record then call('SET', OWN_KEY, cmsgpack.pack(lease), 'PX', whole(HOUR)) else call('DEL', OWN_KEY) end
end
return { opening }
