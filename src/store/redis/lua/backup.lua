-- Reads accounts for a backup, and loads them from one. The text argument names the operation.

local take, operations = numbers(ARGV[2]), {}

-- The workflows before the one given, or the last ones. A child comes before its ancestors.
function operations.names()
  local from = ACCOUNTS[1] and '(' .. ACCOUNTS[1] or '+'
  return call('ZRANGE', NAMES, from, '-', 'BYLEX', 'REV', 'LIMIT', 0, integer(take()))
end

function operations.accounts()
  local accounts = {}
  for at, key in ipairs(ACCOUNTS) do
    local account = read(key)
    local described, rates = describe(account), account or {}
    accounts[at] = { described[1], described[2], rates.requests or 0, rates.tokens or 0 }
  end
  return accounts
end

function operations.lease_names()
  local first, count = take(), take()
  return call('ZRANGE', LEASES, integer(first), integer(first + count - 1))
end

-- The keys of the leases come in the place of accounts.
function operations.leases()
  local leases = {}
  for _, key in ipairs(ACCOUNTS) do
    local lease = read_if_intact(key)
    if lease then leases[#leases + 1] = { lease.accounts, lease.held, lease.margin or zero_spend() } end
  end
  return leases
end

-- In the order of `packed` in backup.rs.
local function unpacked(terms, packed, models)
  local next = numbers(packed)
  local function amount() return min(MAX_AMOUNT, next()) end
  local function spend() return { amount(), amount(), amount(), amount() } end
  local function unless_zero()
    local number = next()
    if number > 0 then return number end
  end
  local function flag() return next() == 1 or nil end

  local account = { terms = terms, expires = read_terms(terms).expires, held = zero_spend(), models = {} }
  account.used, account.doubt, account.granted = spend(), spend(), { amount(), amount(), amount() }
  for _, name in ipairs({
    'failures', 'next_trial', 'descendants', 'recent_output', 'usual_output', 'unseen_endings', 'requests', 'tokens',
  }) do
    account[name] = unless_zero()
  end
  account.killed, account.looped, account.wound_down, account.is_low = flag(), flag(), flag(), flag()
  local pardoned_at, limit, height = next(), next(), next()
  account.pardoned_at, account.tripped = pardoned_at, limit and { limit, height }
  account.key, account.rate, account.grant_ids = next(), unless_zero(), {}
  for at = 1, next() do account.grant_ids[at] = { next(), next() } end
  for at, name in ipairs(cjson.decode(models)) do account.models[at] = { name, spend() } end
  return account
end

local function raise(amounts, others)
  for at, other in ipairs(others) do amounts[at] = max(amounts[at] or 0, other) end
  return amounts
end

-- The same as `merge` in src/store/backup/restore.rs.
local function merge(current, saved)
  current.used, current.granted = raise(current.used, saved.used), raise(current.granted or {}, saved.granted)
  current.expires, current.key = max(current.expires, saved.expires), current.key or saved.key
  current.descendants = saved.descendants and max(current.descendants or 0, saved.descendants) or current.descendants
  current.killed, current.wound_down = current.killed or saved.killed, current.wound_down or saved.wound_down
  local models, used_of = current.models or {}, {}
  for _, entry in ipairs(models) do used_of[entry[1]] = entry[2] end
  for _, entry in ipairs(saved.models) do
    if used_of[entry[1]] then raise(used_of[entry[1]], entry[2]) else models[#models + 1] = entry end
  end
  current.models = models
  return current
end

-- Each account has three arguments in the place of its terms.
function operations.merge()
  for at, key in ipairs(ACCOUNTS) do
    local saved, current = unpacked(unpack(TERMS, 3 * at - 2, 3 * at)), read_if_intact(key)
    local account = current and merge(current, saved) or saved
    write(key, account)
    index(key, account)
  end
end

return operations[TEXT]()
