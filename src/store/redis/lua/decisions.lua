-- A workflow's latest decision records.

local KEPT, AN_HOUR = 1000, 3600000

if ARGV[1] == 'read' then return call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', KEPT) end

-- KEYS: the node's last batch, and then an account and its stream for each record.
-- ARGV: 'append', the batch's number, the retention, and then the records.
if tonumber(call('GET', KEYS[1]) or -1) >= tonumber(ARGV[2]) then return end
call('SET', KEYS[1], ARGV[2], 'PX', AN_HOUR)
for i = 4, #ARGV do
  local account, stream = KEYS[2 * i - 6], KEYS[2 * i - 5]
  local span = call('PTTL', account)
  -- A child with no account has been refused one, and must not get a stream in its place.
  if span > 0 or not string.find(account, '~', 1, true) then
    call('XADD', stream, 'MAXLEN', '~', KEPT, '*', 'record', ARGV[i])
    call('PEXPIRE', stream, whole(span > 0 and span or min(AN_HOUR, tonumber(ARGV[3]))))
  end
end
