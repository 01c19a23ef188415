-- Accounts and leases. The transitions are those of src/budget/account.rs, and the store's tests hold
-- the two to the same results.
--
-- KEYS: a tenant's five indexes, a key for this operation, and then the accounts of a chain. A call's
-- messages end with the two keys of its day's usage.
-- ARGV: the settings, this operation's numbers, a text argument, and then each account's terms.
-- A spend is a list of iterations, input tokens, output tokens and billionths of a dollar: CALLS to NANOS.
--
-- A script may touch only its KEYS, so a key that it finds in an index is returned, for a further call to name.
--
-- An account or a lease is stored as a MessagePack map, so the names of its fields are a stored format.
-- Always write back the table that was read: it may have fields from a later build (docs/storage.md).

local LEASES, NAMES, EXPIRIES, SPENDS, RATES, OPERATION_KEY = unpack(KEYS, 1, 6)
local ACCOUNTS, TEXT, TERMS = { unpack(KEYS, 7) }, ARGV[3], { unpack(ARGV, 4) }
local now, lease_span, retention, free_places, max_descendants = struct.unpack('<ddddd', ARGV[1])

local ITERATIONS, FAILURES, TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, USD, KILL, LOOP, RPM, TPM = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
local CALLS, INPUT, OUTPUT, NANOS = 1, 2, 3, 4
local UNCHANGED, OPENED, STORE_FULL, TREE_FULL = 0, 1, 2, 3
-- The sum of two amounts must fit in the signed 64 bits of a reply.
local MAX_AMOUNT, MINUTE, HOUR = 2 ^ 61, 60000000, 3600000

local function zero_spend()
  return { 0, 0, 0, 0 }
end

-- For reading only.
local NOTHING = zero_spend()

-- Moves a spend by the difference between two others.
local function shift(spend, from, to)
  for i = CALLS, NANOS do
    local amount = spend[i] - from[i] + to[i]
    spend[i] = amount < 0 and 0 or amount > MAX_AMOUNT and MAX_AMOUNT or amount
  end
end

local function read(key)
  local packed = call('GET', key)
  return packed and cmsgpack.unpack(packed)
end

-- For an account or lease that an operation only comes across, and whose damage must not fail it.
local function read_if_intact(key)
  local is_read, value = pcall(read, key)
  return is_read and type(value) == 'table' and value.held and value
end

local function read_terms(packed)
  local iterations, tokens, input, output, usd, failures, read_only_from, final_answer, rpm, tpm, expires =
    struct.unpack('<ddddddddddd', packed)
  return {
    iterations = optional(iterations), tokens = optional(tokens), input = optional(input), output = optional(output),
    usd = optional(usd), failures = optional(failures), read_only_from = optional(read_only_from),
    final_answer = optional(final_answer), rpm = optional(rpm), tpm = optional(tpm), expires = optional(expires),
  }
end

-- An account outlasts any lease on it, whatever the retention.
local function lifetime(account)
  return max(account.expires + retention - now, 2 * lease_span)
end

local function write(key, account)
  call('SET', key, cmsgpack.pack(account), 'PX', integer(lifetime(account)))
end

-- Whether it is a tenant's or an API key's.
local function is_shared(key)
  return string.find(key, ':account:#', 1, true)
end

local function api_key_of(key)
  local _, last = string.find(key, ':account:#key:', 1, true)
  return last and tonumber(string.sub(key, last + 1, last + 6), 16) * 2 ^ 24 + tonumber(string.sub(key, last + 7, last + 12), 16)
end

-- A score is minus the spend, so that the highest spenders come first and equals stay in the order of their names.
local function update_spend_index(key, account)
  call('ZADD', SPENDS, 'XX', integer(-account.used[NANOS]), key)
end

local function update_rate_index(key, account)
  if call('ZADD', RATES, integer(-(account.rate or 0)), key) == 1 then extend_ttl(RATES, lifetime(account)) end
end

-- An API key's account is indexed so that backups find it and its leases are swept. It is in no ranking.
local function index(key, account)
  if is_shared(key) and not api_key_of(key) then return end
  local span = lifetime(account)
  call('ZADD', NAMES, 0, key)
  call('ZADD', EXPIRIES, integer(now + span), key)
  extend_ttl(NAMES, span)
  extend_ttl(EXPIRIES, span)
  if is_shared(key) then return end
  call('ZADD', SPENDS, integer(-account.used[NANOS]), key)
  call('ZADD', RATES, integer(-(account.rate or 0)), key)
  extend_ttl(SPENDS, span)
  extend_ttl(RATES, span)
end

-- Whether one more account is within the tenant's and the tree's share of `max_workflows`, by the rule
-- in src/share. `opened` accounts of this chain are not yet in the indexes.
local function has_place(key, root, opened)
  -- A tenant's workflows cannot go on without its account for the new period.
  local tenant = is_shared(key) and 0 or call('ZCARD', NAMES) + opened
  -- Some of the tree's accounts may have expired since they were counted.
  local tree = root and min(tenant, 1 + (root.account.descendants or 0)) or 0
  local left_free = floor(tenant / 16) + floor(tree / 8)
  if opened + 1 + left_free > free_places then return false end
  if left_free == 0 then return true end
  -- A small Redis fills up long before `max_workflows`, so its memory is shared by the same rule.
  local used, limit = memory(NAMES)
  return used + left_free * ACCOUNT_SIZE <= limit * OPEN_ACCOUNTS_UP_TO
end

-- Reads the chain, opens the accounts that it lacks, and records in each the terms that the call presents.
-- An owed charge opens them whatever the limits.
local function open_chain(is_owed)
  local chain, root, api_key, result, opened = {}, nil, nil, UNCHANGED, 0
  for at, key in ipairs(ACCOUNTS) do
    local packed = TERMS[at]
    local account, terms = read(key), read_terms(packed)
    -- Every field is named here, so that the table is not grown later.
    local level = {
      key = key, account = account, terms = terms, earlier_terms = account and account.terms, is_shared = is_shared(key),
      is_extended = false, is_changed = false, is_charged = false, has_new_rate = false, limits = terms, winds_down = false,
    }
    if not account then
      if not is_owed and not has_place(key, root, opened) then return STORE_FULL end
      if not level.is_shared then opened = opened + 1 end
      if root then
        local descendants = root.account.descendants or 0
        if descendants >= max_descendants and not is_owed then return TREE_FULL end
        root.account.descendants, root.is_changed = descendants + 1, true
      end
      account = { used = zero_spend(), held = zero_spend(), expires = -1 }
      level.account, result = account, OPENED
    end
    level.is_extended = terms.expires > account.expires
    level.is_changed = level.is_extended or account.terms ~= packed
    if account.terms ~= packed and not is_owed then
      account.is_low = nil
      if level.is_shared then account.tripped = nil end
    end
    if level.is_shared then
      api_key = api_key_of(key)
    elseif api_key and account.key ~= api_key and not (is_owed and account.key) then
      account.key, level.is_changed = api_key, true
    end
    account.terms, account.expires = packed, max(account.expires, terms.expires)
    if not root and not level.is_shared then root = level end
    chain[#chain + 1] = level
  end
  return result, chain
end

local function write_chain(chain, is_changed)
  for _, level in ipairs(chain) do
    if is_changed or level.is_changed then write(level.key, level.account) end
    if level.is_extended then
      index(level.key, level.account)
    elseif not level.is_shared then
      if level.is_charged then update_spend_index(level.key, level.account) end
      if level.has_new_rate then update_rate_index(level.key, level.account) end
    end
  end
end

-- Reads what every message of a call starts with: its number, its lease's totals, and where its usage is kept.
-- It takes the keys of that from the end of the accounts. The last result is where the message's own numbers begin.
local function read_message()
  local sequence, h1, h2, h3, h4, m1, m2, m3, m4, c1, c2, c3, c4, day, rest = struct.unpack('<dddddddddddddd', ARGV[2])
  local rows, totals = table.remove(ACCOUNTS), table.remove(ACCOUNTS)
  return sequence, { h1, h2, h3, h4 }, { m1, m2, m3, m4 }, { c1, c2, c3, c4 }, { totals, rows, day }, rest
end

-- As `UsageTotals::of_spend`.
local function usage_of(spend)
  local calls = spend[INPUT] + spend[OUTPUT] + spend[NANOS] > 0 and 1 or 0
  return { calls, spend[INPUT], 0, 0, spend[OUTPUT], spend[NANOS], 0, spend[NANOS] }
end

-- Takes a forfeit's charge out of the usage again. An older node's forfeit has put none there.
local function unreport_forfeit(lease)
  if lease.reported then change_usage(lease.book, lease.reported[1], lease.reported[2], minus, now) end
  lease.reported = nil
end

local function new_lease()
  return { sequence = 0, held = NOTHING, charged = NOTHING, accounts = ACCOUNTS }
end

local function add_unseen(account, endings, doubt)
  local terms, used, granted = read_terms(account.terms), account.used, account.granted or { 0, 0, 0 }
  local function unspent(most, by, spent) return most and max(0, most + granted[by] - spent) or MAX_AMOUNT end
  local tokens = used[INPUT] + used[OUTPUT] + doubt[OUTPUT]
  local input = min(doubt[INPUT], unspent(terms.input, 2, used[INPUT]), unspent(terms.tokens, 2, tokens))
  local nanos = min(doubt[NANOS], unspent(terms.usd, 3, used[NANOS]))
  account.unseen_endings, account.doubt = max(account.unseen_endings or 0, endings), account.doubt or zero_spend()
  shift(account.doubt, NOTHING, { doubt[CALLS], input, doubt[OUTPUT], nanos })
end

-- Takes back the doubt and any denial that a forfeit caused, when that forfeit is undone.
local function clear_forfeit(account, lease)
  if account.doubt and lease.doubted then shift(account.doubt, lease.doubted, NOTHING) end
  local limit = account.tripped and account.tripped[1]
  if limit and limit >= TOKENS and limit <= USD then account.tripped = nil end
end

-- Brings a chain from a lease's last totals to these.
local function reconcile(chain, lease, sequence, held, margin, charged)
  for _, level in ipairs(chain) do
    shift(level.account.held, lease.held, held)
    shift(level.account.used, lease.charged, charged)
    level.is_charged = charged[NANOS] ~= lease.charged[NANOS]
    if lease.forfeited then clear_forfeit(level.account, lease) end
  end
  lease.sequence, lease.held, lease.margin, lease.charged = sequence, held, margin, charged
  lease.forfeited, lease.doubted = nil, nil
  unreport_forfeit(lease)
end

-- A lease's score is when it falls overdue. Once it is found so, the score is the end of its grace period,
-- and has a half added to say that.
local function due(time)
  return integer(time + lease_span - grace(lease_span))
end

-- The record outlasts its accounts, or a year, so that it can always be forfeited or corrected.
local function write_lease(lease, chain, time)
  call('SET', OPERATION_KEY, cmsgpack.pack(lease), 'PX', integer(min(lifetime(chain[#chain].account), YEAR) + HOUR))
  if call('ZADD', LEASES, due(time), OPERATION_KEY) == 1 then call('PEXPIRE', LEASES, integer(YEAR)) end
end

-- Starts the grace period of the leases that are overdue, and returns those that have had theirs.
local function lapsed_leases(time)
  local overdue, lapsed = call('ZRANGEBYSCORE', LEASES, '-inf', integer(time), 'WITHSCORES', 'LIMIT', 0, 256), {}
  for i = 1, #overdue, 2 do
    local key, has_had_grace = overdue[i], overdue[i + 1] % 1 > 0
    if has_had_grace then
      lapsed[#lapsed + 1] = key
    else
      call('ZADD', LEASES, integer(time + grace(lease_span)) .. '.5', key)
    end
  end
  return lapsed
end

local function iterations(account)
  return account.used[CALLS] + account.held[CALLS]
end

-- A rate limiter is stored as the microsecond at which all that was consumed will have been refilled.
local function refill_time(amount, rate)
  return min(floor(amount * MINUTE / rate), 60 * MINUTE)
end

local function consume(refilled_at, amount, rate)
  return max(refilled_at or 0, now * 1000) + refill_time(amount, rate)
end

