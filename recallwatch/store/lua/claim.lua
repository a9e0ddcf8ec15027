-- Hands a worker the oldest entries of a partition, with the state and the token that it must commit against.
-- One worker holds a partition's entries at a time, so that they are counted in the order stored.
local meta, stream = unpack(KEYS)
local group, me, takeover_ms, most_entries, about_bytes = unpack(ARGV)

local token, revision, state, backlog, due, held_until, oldest =
  unpack(redis.call('HMGET', meta, 'token', 'revision', 'state', 'backlog', 'due', 'held_until', 'oldest'))
if not token then return {'gone'} end
if held_until and tonumber(held_until) > tonumber(redis.call('TIME')[1]) then return {'held'} end -- see hold.lua

local length = redis.call('XLEN', stream)
local count = math.floor(tonumber(about_bytes) * length / math.max(tonumber(backlog) or 1, 1))
count = math.max(1, math.min(count, tonumber(most_entries)))
local entries, deliveries = {}, 1
-- Not from '-': Kvrocks would step over every entry that was deleted since its last compaction.
local start = oldest ~= '' and oldest or '-'
local pending = length > 0 and redis.call('XPENDING', stream, group, start, '+', most_entries) or {}
if #pending > 0 then
  local holder, idle = pending[1][2], pending[1][3]
  deliveries = pending[1][4]
  -- Each holder gets longer than the last, so that an entry that is merely slow is finished in the end.
  if holder ~= me and idle < tonumber(takeover_ms) * deliveries then return {'held'} end
  local ids = {}
  for place, entry in ipairs(pending) do ids[place] = entry[1] end
  ids[#ids + 1] = 'JUSTID'
  redis.call('XCLAIM', stream, group, me, 0, unpack(ids))
  if holder ~= me then
    -- Only the first entry is blamed, since it alone is sure to have been worked on.
    deliveries = deliveries + 1
    redis.call('XCLAIM', stream, group, me, 0, ids[1], 'RETRYCOUNT', deliveries, 'JUSTID')
  end
  -- DELCONSUMER discards what a consumer still holds, so check first.
  if holder ~= me and #redis.call('XPENDING', stream, group, '-', '+', 1, holder) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', stream, group, holder)
  end
  entries = redis.call('XRANGE', stream, pending[1][1], pending[#pending][1])
elseif length > 0 then
  entries = redis.call('XREADGROUP', 'GROUP', group, me, 'COUNT', count, 'STREAMS', stream, '>')[1][2]
end
return {'claimed', token, revision, state or '', due, deliveries, length, entries}
