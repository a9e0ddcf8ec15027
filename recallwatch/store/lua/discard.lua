-- Deletes a set-aside entry. Returns 0 if there is no such entry.
local meta, set_aside, notes = unpack(KEYS)
local entry_id = ARGV[1]

if redis.call('EXISTS', meta) == 0 or redis.call('HDEL', set_aside, entry_id) == 0 then return 0 end
redis.call('HDEL', notes, entry_id)
redis.call('HINCRBY', meta, 'set_aside', -1)
return 1
