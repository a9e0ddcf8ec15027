-- Returns a model's stamp. This is a script so that the caller can wait for the replicas to confirm what it read.
return redis.call('HGET', KEYS[1], ARGV[1])
