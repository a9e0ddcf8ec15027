-- Removes a receiver and its messages, unless a process has announced it since the caller read it.
local receivers, own_keys = KEYS[1], {unpack(KEYS, 2)}
local name, announcement_seen = unpack(ARGV)

if redis.call('HGET', receivers, name) ~= announcement_seen then
  return 0
end
redis.call('HDEL', receivers, name)
redis.call('DEL', unpack(own_keys))
return 1
