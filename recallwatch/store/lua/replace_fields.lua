-- Changes fields of one hash, unless any of them no longer holds what the caller read. '' stands for no value.
-- The arguments are triples: a field, the value that was read, and the new value.
local hash = KEYS[1]

for at = 1, #ARGV, 3 do
  if (redis.call('HGET', hash, ARGV[at]) or '') ~= ARGV[at + 1] then return 0 end
end
for at = 1, #ARGV, 3 do
  -- A script whose first write frees memory may go on over maxmemory, so a full Redis can be migrated too.
  redis.call('HDEL', hash, ARGV[at])
  if ARGV[at + 2] ~= '' then redis.call('HSET', hash, ARGV[at], ARGV[at + 2]) end
end
return 1
