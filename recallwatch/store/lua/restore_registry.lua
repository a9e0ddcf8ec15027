-- The last step of a restore: makes its models appear all at once, unless one has been created meanwhile.
-- KEYS: the mark of an unfinished restore, models, the registry's other hashes.
-- ARGV: for each field, its key's place in KEYS, its name and its value.
if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
redis.call('DEL', KEYS[1])
for at = 1, #ARGV, 3 do
  redis.call('HSET', KEYS[tonumber(ARGV[at])], ARGV[at + 1], ARGV[at + 2])
end
return 1
