-- What is done to accounts outside of a call. The text argument names the operation. There are more
-- operations in leases.lua and indexes.lua.

local take, operations = numbers(ARGV[2]), {}

function operations.read()
  local accounts = {}
  for at, key in ipairs(ACCOUNTS) do accounts[at] = describe(read(key)) end
  return { lapsed_leases(server_time()), accounts }
end

function operations.register()
  local opened, chain = open_chain(false)
  if chain then write_chain(chain, false) end
  return { opened }
end

-- Returns the position of a `GrantOutcome`.
function operations.grant()
  local NO_ACCOUNT, MADE, REPEATED, CONFLICT, MAX_GRANT_IDS = 0, 1, 2, 3, 32
  local account, id = read(ACCOUNTS[1]), { take(), take() }
  if not account then return NO_ACCOUNT end
  if call('EXISTS', OPERATION_KEY) == 1 then return MADE end
  if id[1] then
    account.grant_ids = account.grant_ids or {}
    for _, earlier in ipairs(account.grant_ids) do
      if earlier[1] == id[1] then return earlier[2] == id[2] and REPEATED or CONFLICT end
    end
    table.insert(account.grant_ids, id)
    if #account.grant_ids > MAX_GRANT_IDS then table.remove(account.grant_ids, 1) end
  end
  call('SET', OPERATION_KEY, 1, 'PX', integer(HOUR))

  local granted = account.granted or { 0, 0, 0 }
  for i = 1, 3 do granted[i] = min(MAX_AMOUNT, granted[i] + take()) end
  -- `pardoned_at` is the stored name of `loop_cleared_at`.
  if account.looped then account.pardoned_at = iterations(account) end
  if account.tripped and account.tripped[2] == 0 then account.tripped = nil end
  account.granted, account.failures, account.looped, account.is_low = granted, nil, nil, nil
  write(ACCOUNTS[1], account)
  return MADE
end

function operations.kill()
  local account = read(ACCOUNTS[1])
  if account then
    account.killed = true
    write(ACCOUNTS[1], account)
  end
  return account and 1 or 0
end
