-- KEYS: heartbeats. ARGV: worker, the time, the seconds of silence after which a worker is forgotten.
-- The removal comes first so that a worker can still be heard when Redis is over maxmemory.
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[2] - ARGV[3] - 1)
redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])
return redis.call('EXPIRE', KEYS[1], 6 * ARGV[3])
