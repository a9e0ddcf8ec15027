-- Moves one notification from the outbox into the queue of each of its receivers.
local outbox = KEYS[1] -- the queue, the schedule and the open alerts of each receiver follow
local entry_id, lane, message, due = unpack(ARGV) -- the id is '' for a test message, which has no entry
local state = ARGV[5] -- 'firing', 'resolved' or 'test'
local wake_channel, wake_message = unpack(ARGV, 6, 7)

if entry_id ~= '' and redis.call('XDEL', outbox, entry_id) == 0 then
  return 0 -- another worker has routed it
end
for at = 2, #KEYS, 3 do
  local queue, schedule, open_alerts = unpack(KEYS, at, at + 2)
  redis.call('ZADD', queue, 0, message)
  redis.call('ZADD', schedule, 'NX', due, lane) -- NX: the message ahead keeps its back-off
  if state == 'firing' then redis.call('HSET', open_alerts, lane, 1) end
  if state == 'resolved' then redis.call('HDEL', open_alerts, lane) end
end
redis.pcall('PUBLISH', wake_channel, wake_message) -- only a hint; see notices.py
return 1
