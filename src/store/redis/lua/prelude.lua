-- What every script starts with.

local call, floor, ceil, min, max = redis.call, math.floor, math.ceil, math.min, math.max

-- On a cluster the last key is not the script's own: see cluster.rs.
if string.sub(KEYS[#KEYS] or '', -1) == '}' then table.remove(KEYS) end

-- An index is deleted when it is empty. This is only for one that nobody comes back to.
local YEAR = 365 * 24 * 3600 * 1000

-- Returns a function that yields the packed doubles one by one, and nil for minus one.
local function numbers(packed)
  local all, at = { struct.unpack('<' .. string.rep('d', #packed / 8), packed) }, 0
  return function()
    at = at + 1
    if all[at] >= 0 then return all[at] end
  end
end

local function optional(number)
  if number >= 0 then return number end
end

-- Lua would write a large number with an exponent.
local function integer(number)
  return string.format('%d', number)
end

-- Leases go by this one clock, so that no node's own can end them early.
local function server_time()
  local time = call('TIME')
  return time[1] * 1000 + floor(time[2] / 1000)
end

-- The last part of a lease is a grace period, which starts only when some node finds the lease overdue.
-- Redis itself may have been down until then, so the lease's node must get a chance to renew it.
local function grace(lease_span)
  return min(floor(lease_span / 3), 3000)
end

local function extend_ttl(key, span)
  if call('PTTL', key) < span then call('PEXPIRE', key, integer(span)) end
end

