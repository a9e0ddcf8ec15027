-- Removes one entry, given as it is stored, from a model's notes.
local notes, entry = KEYS[1], ARGV[1]

return redis.call('LREM', notes, 1, entry)
