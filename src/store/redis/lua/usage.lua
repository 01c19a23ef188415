-- A tenant's usage on one day. A hash has the totals of each row, as a MessagePack list in the order of
-- `UsageTotals`. A sorted set has the rows' names in the order of their first charges, for reading in pages.
-- A row's name is a key, an upstream and a model, with tabs between them.

local DAY, KEPT_DAYS, MAX_ROWS, TOTALS = 24 * 3600 * 1000, 400, 100000, 8

-- `book` is the keys of the hash and of the sorted set, and the day's number. Each total becomes what
-- `combine` makes of it and of the amount. Returns the row that was changed, which differs on a full day.
local function change_usage(book, row, amounts, combine, now)
  local packed = call('HGET', book[1], row)
  local position = not packed and call('ZCARD', book[2])
  local overflow = position and position >= MAX_ROWS and string.match(row, '^[^\t]*') .. '\t*\t*'
  if overflow and overflow ~= row then return change_usage(book, overflow, amounts, combine, now) end

  local totals = packed and cmsgpack.unpack(packed) or {}
  for at, amount in ipairs(amounts) do totals[at] = min(2 ^ 61, max(0, combine(totals[at] or 0, amount))) end
  call('HSET', book[1], row, cmsgpack.pack(totals))
  if position then
    call('ZADD', book[2], position, row)
    local span = integer(max(DAY, (book[3] + 1 + KEPT_DAYS) * DAY - now))
    call('PEXPIRE', book[1], span)
    call('PEXPIRE', book[2], span)
  end
  return row
end

local function plus(total, amount) return total + amount end
local function minus(total, amount) return total - amount end

