-- Replaces a rule's record, unless it changed since the caller read it, and with it records and announces its changes
-- of state. Of several workers that see one change, only one gets here.
-- KEYS: the model's records, the index, the rule's history, the outbox.
-- ARGV: name, the revision read ('' for none), the new record ('' to remove), the model's uid, the index token,
--       'rule' if the rule itself changed or 'gone' if it was deleted, the most history to keep,
--       the number of history entries, those entries, and then the notifications.
local stored = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if string.match(stored, '^%x*') ~= ARGV[2] then return 0 end

if ARGV[3] == '' then
  redis.call('HDEL', KEYS[1], ARGV[1])
else
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
end
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('HDEL', KEYS[2], ARGV[4])
else
  redis.call(ARGV[6] == '' and 'HSETNX' or 'HSET', KEYS[2], ARGV[4], ARGV[5])
end

local last_entry = 8 + tonumber(ARGV[8])
if ARGV[6] == 'gone' then
  redis.call('DEL', KEYS[3])
elseif last_entry > 8 then
  for at = 9, last_entry do redis.call('LPUSH', KEYS[3], ARGV[at]) end
  redis.call('LTRIM', KEYS[3], 0, tonumber(ARGV[7]) - 1)
end
for at = last_entry + 1, #ARGV do redis.call('XADD', KEYS[4], '*', 'notification', ARGV[at]) end
return 1
