-- Keeps workers off a partition for a few seconds, while a backup reads it.
-- KEYS: meta. ARGV: the seconds (0 ends the hold), a new commit token.
local meta = redis.call('HMGET', KEYS[1], 'token', 'held_until')
if not meta[1] then return 0 end
-- The deletion comes first so that a Redis over maxmemory can still be backed up.
redis.call('HDEL', KEYS[1], 'held_until')
if ARGV[1] == '0' then return 1 end
local now = tonumber(redis.call('TIME')[1])
-- A new token refuses the commit of a worker that claimed before the hold.
if (tonumber(meta[2]) or 0) <= now then redis.call('HSET', KEYS[1], 'token', ARGV[2]) end
redis.call('HSET', KEYS[1], 'held_until', string.format('%d', now + ARGV[1]))
return 1
