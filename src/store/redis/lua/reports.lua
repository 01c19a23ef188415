-- Reads and restores usage. KEYS are those of one tenant's day, and ARGV[1] names the operation.

local operations = {}

-- ARGV: the first position and a count. Returns the names, and all their totals in one list.
function operations.read()
  local names, totals = call('ZRANGE', KEYS[2], ARGV[2], integer(ARGV[2] + ARGV[3] - 1)), {}
  for at, packed in ipairs(#names > 0 and call('HMGET', KEYS[1], unpack(names)) or {}) do
    local row = packed and cmsgpack.unpack(packed) or {}
    for i = 1, TOTALS do totals[(at - 1) * TOTALS + i] = row[i] or 0 end
  end
  return { names, totals }
end

-- ARGV: the day's number, and then the name and the totals of each row.
function operations.merge()
  local book, now = { KEYS[1], KEYS[2], tonumber(ARGV[2]) }, server_time()
  for at = 3, #ARGV, 2 do
    local take, totals = numbers(ARGV[at + 1]), {}
    for i = 1, TOTALS do totals[i] = take() end
    change_usage(book, ARGV[at], totals, max, now)
  end
end

return operations[ARGV[1]]()
