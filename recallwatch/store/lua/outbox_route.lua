-- Moves one notification from the outbox into the queue of each of its receivers.
local outbox = KEYS[1] -- the queue and the schedule of each receiver follow
local entry_id, lane, message, due = unpack(ARGV) -- the id is '' for a test message, which has no entry
local wake_channel, wake_message = unpack(ARGV, 5, 6)

if entry_id ~= '' and redis.call('XDEL', outbox, entry_id) == 0 then
  return 0 -- another worker has routed it
end
for at = 2, #KEYS, 2 do
  local queue, schedule = unpack(KEYS, at, at + 1)
  redis.call('ZADD', queue, 0, message)
  redis.call('ZADD', schedule, 'NX', due, lane) -- NX: the message ahead keeps its back-off
end
redis.pcall('PUBLISH', wake_channel, wake_message) -- only a hint; see notices.py
return 1
