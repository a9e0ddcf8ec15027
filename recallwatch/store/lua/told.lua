-- Merges one process's record of the store alerts sent to a receiver into the shared record, and may grant the lease.
-- Returns whether the caller holds the lease to notify, and the merged record.
local told, lease = unpack(KEYS)
local owner, lease_ms = unpack(ARGV, 1, 2) -- an owner of '' does not ask for the lease
local first_field = 3 -- fields and values follow; a value starts with a number, and the higher one is newer

-- Each write follows a deletion, which lets it through over maxmemory.
for at = first_field, #ARGV, 2 do
  local stored = redis.call('HGET', told, ARGV[at])
  if not stored or tonumber(string.match(stored, '^%d+')) < tonumber(string.match(ARGV[at + 1], '^%d+')) then
    redis.call('HDEL', told, ARGV[at])
    redis.call('HSET', told, ARGV[at], ARGV[at + 1])
  end
end
local has_turn = owner ~= '' and (redis.call('GET', lease) or owner) == owner
if has_turn then
  redis.call('DEL', lease)
  redis.call('SET', lease, owner, 'PX', lease_ms)
end
return {has_turn and 1 or 0, redis.call('HGETALL', told)}
