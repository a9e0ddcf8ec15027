-- Changes a model's ledger of reviews, unless another change has come since it was read. Returns 1 if it did.
local meta, ledger = unpack(KEYS)
local read_token, next_token, lifetime_seconds = unpack(ARGV, 1, 3) -- pairs of a field and its value follow

-- A deleted model must leave no key behind.
if redis.call('EXISTS', meta) == 0 or (redis.call('HGET', ledger, 'token') or '') ~= read_token then return 0 end
redis.call('HSET', ledger, 'token', next_token)
for at = 4, #ARGV, 2 do
  if ARGV[at + 1] == '' then redis.call('HDEL', ledger, ARGV[at]) else redis.call('HSET', ledger, ARGV[at], ARGV[at + 1]) end
end
redis.call('EXPIRE', ledger, lifetime_seconds)
return 1
