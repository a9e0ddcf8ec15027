-- Writes what a worker computed and retires the entries that it came from, all or nothing.
local meta, stream = unpack(KEYS, 1, 2) -- each key that is written follows
local claimed_token, next_token, group, consumer, wake_channel, wake_message = unpack(ARGV, 1, 6)
local backlog_change, queued_ids_change, count = ARGV[7], ARGV[8], tonumber(ARGV[9])
local retired = {unpack(ARGV, 10, 9 + count)} -- the entries' ids
local first_write = 10 + count -- each write is a command, its key's place in KEYS, a number, and that many arguments

-- Guard 1. Someone else has committed since the claim, so what this worker read, and built on, is out of date.
if redis.call('HGET', meta, 'token') ~= claimed_token then return 0 end
-- Guard 2. After a failover the token can match although the new primary never got these entries, nor their
-- idempotency keys. Their producers will send them again.
local function are_pending()
  local pending = redis.call('XPENDING', stream, group, retired[1], '+', count) -- Kvrocks mistakes any other end
  return #pending == count and pending[1][1] == retired[1] and pending[count][1] == retired[count]
end
if count > 0 and not are_pending() then return 0 end

-- A script whose first write frees memory may go on over maxmemory, which lets a full Redis drain.
redis.call('HDEL', meta, 'token')
redis.call('HSET', meta, 'token', next_token)

local at = first_write
while at <= #ARGV do
  local command, place, argument_count = unpack(ARGV, at, at + 2)
  local last = at + 2 + tonumber(argument_count)
  redis.call(command, KEYS[tonumber(place)], unpack(ARGV, at + 3, last))
  at = last + 1
end

if count > 0 then
  redis.call('XACK', stream, group, unpack(retired))
  redis.call('XDEL', stream, unpack(retired))
  redis.call('HINCRBY', meta, 'done', count)
  redis.call('HINCRBY', meta, 'backlog', backlog_change)
  redis.call('HINCRBY', meta, 'queued_ids', queued_ids_change)
  -- Not from '-': Kvrocks would step over every entry that was deleted since its last compaction.
  local rest = redis.call('XRANGE', stream, retired[count], '+', 'COUNT', 1)
  redis.call('HSET', meta, 'oldest', rest[1] and rest[1][1] or '')
  if consumer ~= '' and #redis.call('XPENDING', stream, group, '-', '+', 1) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', stream, group, consumer)
  end
end
redis.pcall('PUBLISH', wake_channel, wake_message) -- only a hint; see notices.py
return 1 + redis.call('XLEN', stream)
