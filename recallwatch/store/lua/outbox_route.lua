-- Moves one notification from the outbox into the queue of each of its receivers.
-- KEYS: the outbox, then the queue and the schedule of each receiver.
-- ARGV: the outbox entry ('' for a test message, which has none), the lane, the message, when it is due.
if ARGV[1] ~= '' and redis.call('XDEL', KEYS[1], ARGV[1]) == 0 then
  return 0 -- another worker has routed it
end
for i = 2, #KEYS, 2 do
  redis.call('ZADD', KEYS[i], 0, ARGV[3])
  redis.call('ZADD', KEYS[i + 1], 'NX', ARGV[4], ARGV[2]) -- NX: the message ahead keeps its back-off
end
return 1
