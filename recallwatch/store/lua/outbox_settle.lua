-- Records the outcome of an attempt, and gives the lease back.
local test_outcome, queue, schedule, status, lease, standing = unpack(KEYS)
local owner, lane, message, now = unpack(ARGV, 1, 4) -- the message is '' for a reminder
local failure, retry_at, paused_until = unpack(ARGV, 5, 7) -- the failure is '' after a success
local remind_at = ARGV[8] -- when to remind the receiver of this message, or '' for never
local first_ended_lane = 9 -- the standing lanes that have ended follow
local REMINDER = 'reminder'

local holder = redis.call('GET', lease)
if holder and holder ~= owner then
  return 0 -- this worker was too slow: the one that took over sends the message again, and settles it
end
-- A deletion comes first, since a full Redis lets a script go on once it has written.
redis.call('DEL', lease)
if message ~= '' and not redis.call('ZSCORE', queue, message) then
  return 0
end
local is_test = tonumber(redis.call('ZSCORE', schedule, lane)) == 0

if failure == '' then
  redis.call('HSET', status, 'streak', 0, 'paused_until', 0, 'last_success_at', now)
else
  redis.call('HSET', status, 'paused_until', paused_until, 'last_failure_at', now, 'last_error', failure)
  redis.call('HINCRBY', status, 'streak', 1)
  redis.call('HINCRBY', status, 'failures', 1)
end

if is_test then
  redis.call('ZREM', queue, message)
  redis.call('ZREM', schedule, lane)
  redis.call('SET', test_outcome, failure, 'EX', 120)
elseif failure ~= '' then
  redis.call('ZADD', schedule, retry_at, lane)
elseif message == '' then
  for at = first_ended_lane, #ARGV do
    redis.call('HDEL', standing, ARGV[at])
  end
  if remind_at ~= '' and redis.call('EXISTS', standing) == 1 then
    redis.call('ZADD', schedule, remind_at, REMINDER)
  else
    redis.call('DEL', standing)
    redis.call('ZREM', schedule, REMINDER)
  end
else
  redis.call('ZREM', queue, message)
  redis.call('HINCRBY', status, 'delivered', 1)
  if redis.call('ZLEXCOUNT', queue, '[' .. lane .. ' ', '(' .. lane .. '!') == 0 then
    redis.call('ZREM', schedule, lane)
  end
  if remind_at ~= '' then
    redis.call('HSET', standing, lane, message)
    redis.call('ZADD', schedule, 'NX', remind_at, REMINDER)
  end
end
return 1
