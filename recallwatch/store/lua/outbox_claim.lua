-- Takes a receiver's lease, and returns its next lane that is due with the first message in it.
-- KEYS: queue, schedule, status, lease.  ARGV: owner, lease in milliseconds, now.
local holder = redis.call('GET', KEYS[4])
if holder and holder ~= ARGV[1] then
  return {}
end
local paused = tonumber(redis.call('HGET', KEYS[3], 'paused_until') or 0) > tonumber(ARGV[3])
-- Test messages are due at 0, and go out even during a pause.
local lane = redis.call('ZRANGEBYSCORE', KEYS[2], 0, paused and 0 or ARGV[3], 'LIMIT', 0, 1)[1]
if not lane then
  return {}
end
redis.call('DEL', KEYS[4]) -- a full Redis lets a script go on once it has written, and alerts must still leave
redis.call('SET', KEYS[4], ARGV[1], 'PX', ARGV[2])
local message = redis.call('ZRANGEBYLEX', KEYS[1], '[' .. lane .. ' ', '(' .. lane .. '!', 'LIMIT', 0, 1)[1]
return {lane, message or '', tonumber(redis.call('HGET', KEYS[3], 'streak') or 0)}
