-- Makes a partition ready for appends, and records the model's revision in it.
-- `settled` is the oldest revision whose rows are still accepted.
local meta, stream = unpack(KEYS)
local revision, settled, group = unpack(ARGV)

local known = redis.call('HGET', meta, 'revision')
if not known then
  redis.call('HSET', meta, 'token', 'new')
  redis.pcall('XGROUP', 'CREATE', stream, group, '0', 'MKSTREAM')
end
if not known or tonumber(known) < tonumber(revision) then
  -- A new horizon or retention may have made housekeeping due. The deletion lets that through over maxmemory.
  redis.call('HDEL', meta, 'due')
  redis.call('HSET', meta, 'revision', revision, 'settled', settled, 'due', '0')
end
return 1
