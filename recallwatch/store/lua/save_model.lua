-- Stores or removes a model, unless it changed since the caller read it.
-- KEYS: models, stamps, info, deleting.
-- ARGV: name, the stamp read ('' for none), the new stamp ('' to remove), document, most models, format, change token.
local stamp = redis.call('HGET', KEYS[2], ARGV[1]) or ''
if stamp ~= ARGV[2] then return 'changed' end
if ARGV[3] == '' then
  redis.call('HDEL', KEYS[1], ARGV[1])
  redis.call('HDEL', KEYS[2], ARGV[1])
  -- Noted until its keys are gone, so that a worker can finish what a crash interrupts.
  redis.call('HSET', KEYS[4], stamp, ARGV[4])
elseif stamp == '' and redis.call('HLEN', KEYS[2]) >= tonumber(ARGV[5]) then
  return 'full'
else
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[4])
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
end
redis.call('HSETNX', KEYS[3], 'format', ARGV[6])
redis.call('HSET', KEYS[3], 'token', ARGV[7])
return 'saved'
