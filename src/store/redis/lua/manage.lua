-- What is done to accounts outside of a call. ARGV[3] names the operation.

local operations = {}

-- In the order of `Reply::account`.
local function describe(account)
  local list, names = {}, {}
  local function add(...)
    for i = 1, select('#', ...) do
      local value = select(i, ...)
      list[#list + 1] = value == true and 1 or value or -1
    end
  end
  if not account then return { list, names } end
  local terms, tripped = read_terms(account.terms), account.tripped or {}
  add(unpack(account.used))
  add(unpack(account.held))
  add(unpack(account.granted or { 0, 0, 0 }))
  add(account.failures, account.next_trial, account.expires, account.killed, account.looped, account.wound_down)
  add(account.pardoned_at, tripped[1], tripped[2], account.descendants)
  add(terms.iterations, terms.tokens, terms.input, terms.output, terms.usd, terms.failures)
  add(terms.read_only_from, terms.final_answer, terms.rpm, terms.tpm)
  for at, entry in ipairs(account.models or {}) do
    names[at] = entry[1]
    add(unpack(entry[2]))
  end
  return { list, names }
end

function operations.read()
  forfeit_lapsed(server_time())
  local accounts = {}
  for i = 5, #KEYS do accounts[i - 4] = describe(read(KEYS[i])) end
  return accounts
end

function operations.enrol()
  local opening, chain = open_chain(false)
  if chain then write_chain(chain, false) end
  return { opening }
end

function operations.raise()
  local account = read(KEYS[5])
  if account and call('SET', OWN_KEY, 1, 'NX', 'PX', whole(HOUR)) then
    local granted = account.granted or { 0, 0, 0 }
    for i = 1, 3 do granted[i] = min(MOST, granted[i] + take()) end
    if account.looped then account.pardoned_at = iterations(account) end
    account.granted, account.failures, account.tripped, account.looped = granted, nil, nil, nil
    write(KEYS[5], account)
  end
  return account and 1 or 0
end

function operations.kill()
  local account = read(KEYS[5])
  if account then
    account.killed = true
    write(KEYS[5], account)
  end
  return account and 1 or 0
end

function operations.renew()
  local ends = whole(server_time() + lease_span)
  for i = 4, #ARGV do call('ZADD', LEASES, 'XX', ends, ARGV[i]) end
end

function operations.tidy()
  forfeit_lapsed(server_time())
  for _, key in ipairs(call('ZRANGEBYSCORE', EXPIRIES, '-inf', whole(now), 'LIMIT', 0, 2048)) do
    local left = call('PTTL', key)
    if left > 0 then
      call('ZADD', EXPIRIES, whole(now + left), key)
    else
      call('ZREM', EXPIRIES, key)
      call('ZREM', NAMES, key)
    end
  end
  return call('ZCARD', NAMES)
end

-- The accounts whose keys come after KEYS[5].
function operations.list()
  operations.tidy()
  return call('ZRANGEBYLEX', NAMES, '(' .. KEYS[5], '+', 'LIMIT', 0, whole(take()))
end

return operations[ARGV[3]]()
