-- Removes a deleted model's mute and timeline. Returns 0 if it still has a rule, which must be ended first.
local records, index, model_mute, notes, findings = unpack(KEYS)
local model_uid = ARGV[1]

if redis.call('EXISTS', records) == 1 then return 0 end
redis.call('DEL', model_mute, notes, findings)
redis.call('HDEL', index, model_uid)
return 1
