-- Accounts and leases. The transitions are those of src/budget/account.rs, and the store's tests hold
-- the two to the same results.
--
-- KEYS: a tenant's three indexes, a key for this operation, and then the accounts of a chain.
-- ARGV: the settings, this operation's numbers, a word, and then each account's terms.
-- A spend is a list of iterations, input tokens, output tokens and billionths of a dollar.

local LEASES, NAMES, EXPIRIES, OWN_KEY = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local now, lease_span, retention, may_open, max_descendants = struct.unpack('<ddddd', ARGV[1])
local take = numbers(ARGV[2])

local ITERATIONS, FAILURES, TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, USD, KILL, LOOP, RPM, TPM = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
local UNCHANGED, OPENED, STORE_FULL, TREE_FULL = 0, 1, 2, 3
-- The sum of two amounts must fit in the signed 64 bits of a reply.
local MOST, MINUTE, HOUR = 2 ^ 61, 60000000, 3600000

local function nothing()
  return { 0, 0, 0, 0 }
end

local function take_spend()
  return { take(), take(), take(), take() }
end

-- Moves a spend by the difference between two others.
local function shift(spend, from, to)
  for i = 1, 4 do spend[i] = min(MOST, max(0, spend[i] - from[i] + to[i])) end
end

local function read(key)
  local packed = call('GET', key)
  return packed and cmsgpack.unpack(packed)
end

local function read_terms(packed)
  local next = numbers(packed)
  return {
    iterations = next(), tokens = next(), input = next(), output = next(), usd = next(), failures = next(),
    read_only_from = next(), final_answer = next(), rpm = next(), tpm = next(), expires = next(),
  }
end

-- An account outlasts any lease on it, whatever the retention.
local function lifetime(account)
  return max(account.expires + retention - now, 2 * lease_span)
end

local function write(key, account)
  call('SET', key, cmsgpack.pack(account), 'PX', whole(lifetime(account)))
end

local function is_tenants(key)
  return string.find(key, ':account:#', 1, true)
end

local function index(key, account)
  local span = lifetime(account)
  call('ZADD', NAMES, 0, key)
  call('ZADD', EXPIRIES, whole(now + span), key)
  outlive(NAMES, span)
  outlive(EXPIRIES, span)
end

-- Reads the chain, opens the accounts that it lacks, and notes in each the terms that are presented.
-- An owed charge opens them whatever the limits.
local function open_chain(is_owed)
  local chain, root, result = {}, nil, UNCHANGED
  for i = 5, #KEYS do
    local key, packed = KEYS[i], ARGV[i - 1]
    local account, terms = read(key), read_terms(packed)
    local level = { key = key, account = account, terms = terms, earlier_terms = account and account.terms }
    if not account then
      if may_open == 0 and not is_owed then return STORE_FULL end
      if root then
        local descendants = root.account.descendants or 0
        if descendants >= max_descendants and not is_owed then return TREE_FULL end
        root.account.descendants, root.is_changed = descendants + 1, true
      end
      account = { used = nothing(), held = nothing(), expires = -1 }
      level.account, result = account, OPENED
    end
    level.is_extended = terms.expires > account.expires
    level.is_changed = level.is_extended or account.terms ~= packed
    account.terms, account.expires = packed, max(account.expires, terms.expires)
    if not root and not is_tenants(key) then root = level end
    chain[#chain + 1] = level
  end
  return result, chain
end

local function write_chain(chain, is_changed)
  for _, level in ipairs(chain) do
    if is_changed or level.is_changed then write(level.key, level.account) end
    if level.is_extended and not is_tenants(level.key) then index(level.key, level.account) end
  end
end

local function new_lease()
  return { sequence = 0, held = nothing(), charged = nothing(), accounts = { unpack(KEYS, 5) } }
end

-- Brings a chain from a lease's last totals to these.
local function reconcile(chain, lease, sequence, held, charged)
  for _, level in ipairs(chain) do
    shift(level.account.held, lease.held, held)
    shift(level.account.used, lease.charged, charged)
  end
  lease.sequence, lease.held, lease.charged = sequence, held, charged
end

-- The record outlasts its accounts, so that it can always be forfeited or corrected.
local function write_lease(lease, chain, time)
  call('SET', OWN_KEY, cmsgpack.pack(lease), 'PX', whole(lifetime(chain[#chain].account) + HOUR))
  if call('ZADD', LEASES, whole(time + lease_span), OWN_KEY) == 1 then call('PEXPIRE', LEASES, whole(A_YEAR)) end
end

-- Charges in full what silent nodes held, since nobody knows what those calls cost.
local function forfeit_lapsed(time)
  for _, key in ipairs(call('ZRANGEBYSCORE', LEASES, '-inf', whole(time), 'LIMIT', 0, 256)) do
    local lease = read(key)
    if lease then
      for _, account_key in ipairs(lease.accounts) do
        local account = read(account_key)
        if account then
          shift(account.held, lease.held, nothing())
          shift(account.used, nothing(), lease.held)
          write(account_key, account)
        end
      end
      shift(lease.charged, nothing(), lease.held)
      lease.held = nothing()
      call('SET', key, cmsgpack.pack(lease), 'KEEPTTL')
    end
    call('ZREM', LEASES, key)
  end
end

local function iterations(account)
  return account.used[1] + account.held[1]
end

-- A pace is the microsecond at which all that was drawn will have been earned back.
local function worth(amount, rate)
  return min(floor(amount * MINUTE / rate), 60 * MINUTE)
end

local function drawn(pace, amount, rate)
  return max(pace or 0, now * 1000) + worth(amount, rate)
end

