-- Gives up a set-aside entry.
-- KEYS: meta, set-aside entries, their notes. ARGV: the entry's id.
if redis.call('EXISTS', KEYS[1]) == 0 or redis.call('HDEL', KEYS[2], ARGV[1]) == 0 then return 0 end
redis.call('HDEL', KEYS[3], ARGV[1])
redis.call('HINCRBY', KEYS[1], 'set_aside', -1)
return 1
