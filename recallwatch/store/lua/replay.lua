-- Puts a set-aside entry back at the end of the stream.
-- KEYS: meta, stream, set-aside entries, their notes. ARGV: the entry's id.
local entry = redis.call('HGET', KEYS[3], ARGV[1])
if not entry or redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
local id = redis.call('XADD', KEYS[2], '*', 'entry', entry, 'ids', '0')
redis.call('HINCRBY', KEYS[1], 'appended', 1)
if redis.call('HINCRBY', KEYS[1], 'backlog', #entry) == #entry then redis.call('HSET', KEYS[1], 'oldest', id) end
redis.call('HINCRBY', KEYS[1], 'set_aside', -1)
redis.call('HDEL', KEYS[3], ARGV[1])
redis.call('HDEL', KEYS[4], ARGV[1])
return 1
