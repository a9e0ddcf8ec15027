-- A model's stamp. It is a script so that replicas can be made to confirm what it saw.
return redis.call('HGET', KEYS[1], ARGV[1])
