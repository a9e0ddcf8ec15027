-- Writes what a worker computed and retires the entries that it came from, all or nothing.
-- KEYS: meta, stream, then each key that is written.
-- ARGV: the token claimed, the next token, consumer group, consumer, bytes retired, ids retired, number of entries,
--   their ids, then for each write: command, key's place in KEYS, number of arguments, arguments.
local group, count = ARGV[3], tonumber(ARGV[7])

-- Guard 1. Someone else has committed since the claim, so what this worker read, and built on, is out of date.
if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return 0 end
-- Guard 2. After a failover the token can match although the new primary never got these entries, nor their
-- idempotency keys. Their producers will send them again.
if count > 0 and #redis.call('XPENDING', KEYS[2], group, ARGV[8], ARGV[7 + count], count) ~= count then return 0 end

-- A script whose first write frees memory may go on over maxmemory, which lets a full Redis drain.
redis.call('HDEL', KEYS[1], 'token')
redis.call('HSET', KEYS[1], 'token', ARGV[2])

local at = 8 + count
while at <= #ARGV do
  local last = at + 2 + tonumber(ARGV[at + 2])
  redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
  at = last + 1
end

if count > 0 then
  redis.call('XACK', KEYS[2], group, unpack(ARGV, 8, 7 + count))
  redis.call('XDEL', KEYS[2], unpack(ARGV, 8, 7 + count))
  redis.call('HINCRBY', KEYS[1], 'done', count)
  redis.call('HINCRBY', KEYS[1], 'backlog', ARGV[5])
  redis.call('HINCRBY', KEYS[1], 'queued_ids', ARGV[6])
  local rest = redis.call('XRANGE', KEYS[2], '-', '+', 'COUNT', 1)
  redis.call('HSET', KEYS[1], 'oldest', rest[1] and rest[1][1] or '')
  if #redis.call('XPENDING', KEYS[2], group, '-', '+', 1) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', KEYS[2], group, ARGV[4])
  end
end
return 1 + redis.call('XLEN', KEYS[2])
