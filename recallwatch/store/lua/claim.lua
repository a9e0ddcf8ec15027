-- Hands a worker the oldest entries of a partition, with the state and the token that it must commit against.
-- One worker holds a partition's entries at a time, so that they are counted in the order stored.
-- KEYS: meta, stream. ARGV: consumer group, consumer, takeover milliseconds, most entries, about how many bytes.
local group, me = ARGV[1], ARGV[2]
local meta = redis.call('HMGET', KEYS[1], 'token', 'revision', 'state', 'backlog', 'due', 'held_until')
if not meta[1] then return {'gone'} end
if meta[6] and tonumber(meta[6]) > tonumber(redis.call('TIME')[1]) then return {'held'} end -- by a backup: hold.lua

local length = redis.call('XLEN', KEYS[2])
local count = math.floor(tonumber(ARGV[5]) * length / math.max(tonumber(meta[4]) or 1, 1))
count = math.max(1, math.min(count, tonumber(ARGV[4])))
local entries, deliveries = {}, 1
local pending = redis.call('XPENDING', KEYS[2], group, '-', '+', ARGV[4])
if #pending > 0 then
  local holder, idle = pending[1][2], pending[1][3]
  deliveries = pending[1][4]
  -- Each holder gets longer than the last, so that an entry that is merely slow is finished in the end.
  if holder ~= me and idle < tonumber(ARGV[3]) * deliveries then return {'held'} end
  local ids = {}
  for place, entry in ipairs(pending) do ids[place] = entry[1] end
  ids[#ids + 1] = 'JUSTID'
  redis.call('XCLAIM', KEYS[2], group, me, 0, unpack(ids))
  if holder ~= me then
    -- Only the first entry is blamed, since it alone is sure to have been worked on.
    deliveries = deliveries + 1
    redis.call('XCLAIM', KEYS[2], group, me, 0, ids[1], 'RETRYCOUNT', deliveries, 'JUSTID')
  end
  -- DELCONSUMER discards what a consumer still holds, so look first.
  if holder ~= me and #redis.call('XPENDING', KEYS[2], group, '-', '+', 1, holder) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', KEYS[2], group, holder)
  end
  entries = redis.call('XRANGE', KEYS[2], pending[1][1], pending[#pending][1])
elseif length > 0 then
  entries = redis.call('XREADGROUP', 'GROUP', group, me, 'COUNT', count, 'STREAMS', KEYS[2], '>')[1][2]
end
return {'claimed', meta[1], meta[2], meta[3] or '', meta[5], deliveries, length, entries}
