-- Reads whole keys at one instant. Returns {type, milliseconds left, value} for each.
local readers = {
  none = function() return {} end,
  string = function(key) return {redis.call('GET', key)} end,
  hash = function(key) return redis.call('HGETALL', key) end,
  zset = function(key) return redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') end,
  set = function(key) return redis.call('SMEMBERS', key) end,
  list = function(key) return redis.call('LRANGE', key, 0, -1) end,
  stream = function(key) return redis.call('XRANGE', key, '-', '+') end,
}
local found = {}
for place, key in ipairs(KEYS) do
  local kind = redis.call('TYPE', key)['ok']
  found[place] = {kind, redis.call('PTTL', key), readers[kind](key)}
end
return found
