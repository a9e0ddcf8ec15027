-- Replaces a rule's record, unless it changed since the caller read it, and with it records and announces its changes
-- of state. Of several workers that see one change, only one gets here.
local records, index, history, notes, findings, outbox = unpack(KEYS)
local name, revision_read, record = unpack(ARGV, 1, 3) -- '' for no revision; a record of '' removes the rule
local model_uid, index_token = unpack(ARGV, 4, 5)
local change = ARGV[6] -- 'rule' if the rule itself changed, 'gone' if it was deleted, else ''
local most_history, most_timeline = tonumber(ARGV[7]), tonumber(ARGV[8])
local history_count, note_count, finding_count = tonumber(ARGV[9]), tonumber(ARGV[10]), tonumber(ARGV[11])
local wake_channel, wake_message = unpack(ARGV, 12, 13)
local next_entry = 14 -- the entries of those three lists follow, and then the notifications

local stored = redis.call('HGET', records, name) or ''
if string.match(stored, '^%x*') ~= revision_read then return 0 end

-- A full Redis refuses a script only at its first write, and never at a deletion. So alerts go on when it is full.
redis.call('HDEL', records, name)
if record ~= '' then redis.call('HSET', records, name, record) end
redis.call(change == '' and 'HSETNX' or 'HSET', index, model_uid, index_token)

local function push(list, count, most)
  for at = next_entry, next_entry + count - 1 do redis.call('LPUSH', list, ARGV[at]) end
  if count > 0 then redis.call('LTRIM', list, 0, most - 1) end
  next_entry = next_entry + count
end
push(history, history_count, most_history)
push(notes, note_count, most_timeline)
push(findings, finding_count, most_timeline)
if change == 'gone' then redis.call('DEL', history) end
for at = next_entry, #ARGV do redis.call('XADD', outbox, '*', 'notification', ARGV[at]) end
if next_entry <= #ARGV then redis.pcall('PUBLISH', wake_channel, wake_message) end -- only a hint; see notices.py
return 1
