-- Records that `me` is alive, unless that is '', and returns the live members: name, last heartbeat and note of each.
local members = KEYS[1]
local me, note, silent_seconds = unpack(ARGV)
local now = tonumber(redis.call('TIME')[1])

if me ~= '' then
  redis.call('HDEL', members, me) -- a deletion first lets the script go on over maxmemory
  redis.call('HSET', members, me, string.format('%d %s', now, note))
  redis.call('EXPIRE', members, 10 * silent_seconds)
end
local alive, stored = {}, redis.call('HGETALL', members)
for at = 1, #stored, 2 do
  local heard, its_note = string.match(stored[at + 1], '^(%d+) (.*)$')
  if now - tonumber(heard) <= tonumber(silent_seconds) then
    alive[#alive + 1] = {stored[at], heard, its_note}
  elseif me ~= '' then
    redis.call('HDEL', members, stored[at])
  end
end
return alive
