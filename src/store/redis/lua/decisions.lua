-- A tenant's decision records, in a stream for each workflow. When they take too much room, a tree of
-- workflows with more than an ordinary share loses its quietest stream. If there is none, the quietest of all goes.

-- Redis sets aside about 4 KiB for even the shortest stream.
local KEPT, STREAM_SIZE, HOUR = 1000, 4096, 3600000

if ARGV[1] == 'read' then return call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', KEPT) end

-- STREAMS orders the streams by their last record, and SIZES has their sizes. Older builds keep only
-- those two. TREES has the size of each tree, under its root's stream, and CHILDREN the names of the rest.
local STREAMS, SIZES, TREES, CHILDREN = unpack(KEYS, 1, 4)
-- A script may touch only the keys that it is given. So a dropped stream's name waits in this set until
-- `delete` is called with it.
local DROPPED, FIRST_OTHER = KEYS[5], 6

local used, limit = memory(STREAMS)
local total = tonumber(call('HGET', SIZES, 'total') or 0)
local operations = {}

local function root_of(stream)
  return string.match(stream, '^[^~]*')
end

local function grow_tree(stream, growth)
  local root = root_of(stream)
  if tonumber(call('ZINCRBY', TREES, integer(growth), root)) <= 0 then call('ZREM', TREES, root) end
end

local function unindex(stream)
  local size = tonumber(call('HGET', SIZES, stream) or 0)
  call('HDEL', SIZES, stream)
  call('ZREM', STREAMS, stream)
  call('ZREM', CHILDREN, stream)
  grow_tree(stream, -size)
  total, used = total - size, used - size
end

-- The quietest of a few of a tree's streams.
local function quietest_of(root)
  local streams = call('ZRANGEBYLEX', CHILDREN, '[' .. root .. '~', '(' .. root .. '\127', 'LIMIT', 0, 16)
  local quietest, since = root, tonumber(call('ZSCORE', STREAMS, root))
  for _, stream in ipairs(streams) do
    local time = tonumber(call('ZSCORE', STREAMS, stream)) or 0
    if not since or time < since then quietest, since = stream, time end
  end
  return since and quietest
end

local function victim()
  local root, size = unpack(call('ZREVRANGE', TREES, 0, 0, 'WITHSCORES'))
  if root and tonumber(size) > ordinary_share(total) then
    local stream = quietest_of(root)
    if stream then return stream end
    -- An older build has removed its streams.
    call('ZREM', TREES, root)
  end
  return call('ZRANGE', STREAMS, 0, 0)[1]
end

local function drop_while(is_crowded)
  for _ = 1, MAX_DROPS do
    local stream = is_crowded() and victim()
    if not stream then return end
    unindex(stream)
    call('SADD', DROPPED, stream)
  end
end

-- The indexes must all expire together, or the totals would be wrong.
local function save(span)
  span = integer(max(span, call('PTTL', SIZES)))
  call('HSET', SIZES, 'total', integer(total))
  for at = 1, FIRST_OTHER - 1 do call('PEXPIRE', KEYS[at], span) end
end

local function dropped()
  return call('SRANDMEMBER', DROPPED, 2 * MAX_DROPS)
end

-- `may_be_dropped` is false if no stream at all has been.
local function append(stream, lines, span, time, may_be_dropped)
  if may_be_dropped and call('SREM', DROPPED, stream) == 1 and not call('ZSCORE', STREAMS, stream) then call('DEL', stream) end
  local length, growth = call('XLEN', stream), 0
  if length == 0 then
    -- One that has expired may still be counted.
    if call('ZSCORE', STREAMS, stream) then unindex(stream) end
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
  call('ZADD', STREAMS, integer(time), stream)
  call('HINCRBY', SIZES, stream, integer(growth))
  if stream ~= root_of(stream) then call('ZADD', CHILDREN, 0, stream) end
  grow_tree(stream, growth)
  total, used = total + growth, used + growth
end

-- Most batches come while memory is plentiful, and need not look their trees up.
local function has_memory(stream)
  local capacity = limit * WRITE_UP_TO
  return admits(capacity, used, total, total, STREAM_SIZE)
    or admits(capacity, used, total, tonumber(call('ZSCORE', TREES, root_of(stream))) or 0, STREAM_SIZE)
end

-- The other KEYS are the node's last batch, and then an account and its stream for each record. ARGV has
-- three numbers, and then the records. Returns how many found no room, and streams to call `delete` with.
function operations.append()
  local last_batch, batch, retention, capacity = KEYS[FIRST_OTHER], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
  if tonumber(call('GET', last_batch) or -1) >= tonumber(batch) then return { 0, dropped() } end
  if used >= limit then return { #ARGV - 4, dropped() } end
  call('SET', last_batch, batch, 'PX', HOUR)

  local workflows, by_stream = {}, {}
  for at, line in ipairs({ unpack(ARGV, 5) }) do
    local account, stream = unpack(KEYS, FIRST_OTHER + 2 * at - 1, FIRST_OTHER + 2 * at)
    if not by_stream[stream] then
      by_stream[stream] = {}
      table.insert(workflows, { account = account, stream = stream, lines = by_stream[stream] })
    end
    table.insert(by_stream[stream], line)
  end

  local time, shortest, longest, refused = server_time(), min(HOUR, retention), HOUR, 0
  local has_dropped = call('EXISTS', DROPPED) == 1
  for _, workflow in ipairs(workflows) do
    local span = call('PTTL', workflow.account)
    -- A child with no account has been refused one, and must not get a stream in its place.
    local may_have_one = span > 0 or not string.find(workflow.account, '~', 1, true)
    if may_have_one and has_memory(workflow.stream) then
      -- A stream that is damaged loses only its own records.
      pcall(append, workflow.stream, workflow.lines, span > 0 and span or shortest, time, has_dropped)
    elseif may_have_one then
      refused = refused + #workflow.lines
    end
    longest = max(longest, span)
  end
  drop_while(function() return total > capacity end)

  local streams = dropped()
  -- Once a second, the streams that may have expired are looked at too.
  if time >= tonumber(call('HGET', SIZES, 'checked') or 0) + 1000 then
    call('HSET', SIZES, 'checked', integer(time))
    for _, stream in ipairs(call('ZRANGEBYSCORE', STREAMS, '-inf', integer(time - shortest), 'LIMIT', 0, MAX_DROPS)) do
      streams[#streams + 1] = stream
    end
  end
  save(longest)
  return { refused, streams }
end

-- Of the other KEYS, deletes the streams that were dropped, and stops counting those that have expired.
function operations.delete()
  for _, stream in ipairs({ unpack(KEYS, FIRST_OTHER) }) do
    local is_dropped, is_counted = call('SREM', DROPPED, stream) == 1, call('ZSCORE', STREAMS, stream)
    if is_dropped and not is_counted then call('DEL', stream) end
    if is_counted and call('EXISTS', stream) == 0 then unindex(stream) end
  end
  save(HOUR)
end

-- Returns whether the shard needs room, and the size of this tenant's records.
function operations.weigh()
  return { used > limit * DROP_ABOVE and 1 or 0, max(total, 0) }
end

-- While the shard needs room, drops streams until no more than ARGV[2] bytes are left.
function operations.shed()
  local before = total
  drop_while(function() return used > limit * DROP_ABOVE and total > tonumber(ARGV[2]) end)
  if total ~= before then save(HOUR) end
  return dropped()
end

return operations[ARGV[1]]()
