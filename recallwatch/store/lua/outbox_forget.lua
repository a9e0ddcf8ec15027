-- Removes a receiver and its messages, unless a process has announced it since the caller looked.
-- KEYS: the receivers, then the receiver's own keys.  ARGV: its name, the announcement that the caller saw.
if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then
  return 0
end
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('DEL', unpack(KEYS, 2))
return 1
