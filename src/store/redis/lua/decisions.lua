-- A workflow's latest decision records. When a tenant's take too much room, the workflows that have
-- been quiet for longest lose theirs.

-- Redis sets aside about 4 KiB for even the shortest stream.
local KEPT, STREAM_SIZE, MAX_DISCARDS, HOUR = 1000, 4096, 256, 3600000

if ARGV[1] == 'read' then return call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', KEPT) end

-- KEYS: the node's last batch, the tenant's streams by their last record, their sizes, and then an
-- account and its stream for each record. ARGV: 'append', three numbers, and then the records.
local LAST_BATCH, STREAMS, SIZES, RECORD_KEYS = KEYS[1], KEYS[2], KEYS[3], { unpack(KEYS, 4) }
local batch, retention, capacity, records = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), { unpack(ARGV, 5) }
if tonumber(call('GET', LAST_BATCH) or -1) >= tonumber(batch) then return end
call('SET', LAST_BATCH, batch, 'PX', HOUR)

local time, total = integer(server_time()), tonumber(call('HGET', SIZES, 'total') or 0)

local function discard(stream)
  total = total - (call('HGET', SIZES, stream) or 0)
  call('HDEL', SIZES, stream)
  call('ZREM', STREAMS, stream)
  call('DEL', stream)
end

local function append(stream, lines, span)
  local length, growth = call('XLEN', stream), 0
  if length == 0 then
    -- One that has expired may still be counted.
    if call('ZSCORE', STREAMS, stream) then discard(stream) end
    growth = STREAM_SIZE
  end
  for _, line in ipairs(lines) do
    call('XADD', stream, '*', 'record', line)
    growth = growth + #line
  end
  if length + #lines > KEPT then
    for _, entry in ipairs(call('XRANGE', stream, '-', '+', 'COUNT', length + #lines - KEPT)) do
      local _, line = unpack(entry[2])
      growth = growth - #line
    end
    call('XTRIM', stream, 'MAXLEN', KEPT)
  end
  call('PEXPIRE', stream, integer(span))
  call('ZADD', STREAMS, time, stream)
  call('HINCRBY', SIZES, stream, integer(growth))
  total = total + growth
end

local workflows, by_stream = {}, {}
for at, line in ipairs(records) do
  local account, stream = unpack(RECORD_KEYS, 2 * at - 1, 2 * at)
  if not by_stream[stream] then
    by_stream[stream] = {}
    table.insert(workflows, { account = account, stream = stream, lines = by_stream[stream] })
  end
  table.insert(by_stream[stream], line)
end

local longest = HOUR
for _, workflow in ipairs(workflows) do
  local span = call('PTTL', workflow.account)
  -- A child with no account has been refused one, and must not get a stream in its place.
  local may_have_one = span > 0 or not string.find(workflow.account, '~', 1, true)
  -- A stream that is damaged loses only its own records.
  if may_have_one then pcall(append, workflow.stream, workflow.lines, span > 0 and span or min(HOUR, retention)) end
  longest = max(longest, span)
end

for _ = 1, MAX_DISCARDS do
  local quietest = call('ZRANGE', STREAMS, 0, 0)[1]
  if not quietest or total <= capacity and call('EXISTS', quietest) == 1 then break end
  discard(quietest)
end
call('HSET', SIZES, 'total', integer(total))
-- Both must expire together, or the total would be wrong.
longest = integer(max(longest, call('PTTL', SIZES)))
call('PEXPIRE', STREAMS, longest)
call('PEXPIRE', SIZES, longest)
