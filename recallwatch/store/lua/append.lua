-- Stores several requests' entries, each request whole or not at all, together with its idempotency key.
-- KEYS: meta, stream, lasting keys, today's keys, yesterday's, tomorrow's (another host's clock may be ahead).
-- ARGV: wake channel, wake message, expiry of today's keys, then for each request:
--   revision, most bytes, most ids, ids, mode, key, key's value, the value to replace, number of entries, entries.
-- The mode is 'check' (store nothing), 'day' or 'lasting'. Returns {outcome, detail} for each request.
local meta = redis.call('HMGET', KEYS[1], 'revision', 'backlog', 'held_ids', 'queued_ids', 'settled')
local revision, settled, backlog = tonumber(meta[1]), tonumber(meta[5]), tonumber(meta[2]) or 0
local ids = (tonumber(meta[3]) or 0) + (tonumber(meta[4]) or 0)
local results, added, added_bytes, added_ids, first_id = {}, 0, 0, 0, nil

local function remembered(key)
  for place = 3, 6 do
    local value = redis.call('HGET', KEYS[place], key)
    if value then return value end
  end
end

local at = 4
while at <= #ARGV do
  local own_revision, new_ids = tonumber(ARGV[at]), tonumber(ARGV[at + 3])
  local mode, key, first, last = ARGV[at + 4], ARGV[at + 5], at + 9, at + 8 + tonumber(ARGV[at + 8])
  local bytes = 0
  for entry = first, last do bytes = bytes + #ARGV[entry] end
  local known = key ~= '' and remembered(key)
  local result = {'stored', ''}
  if not revision or own_revision > revision or own_revision < settled then
    result = {'stale', ''}
  elseif known and known ~= ARGV[at + 7] then
    result = {'known', known}
  elseif bytes > 0 and backlog + added_bytes > 0 and backlog + added_bytes + bytes > tonumber(ARGV[at + 1]) then
    result = {'backlog', ''}
  elseif new_ids > 0 and ids + added_ids + new_ids > tonumber(ARGV[at + 2]) then
    result = {'ids', ''}
  elseif mode ~= 'check' then
    -- XADD is the first write, because over maxmemory Redis refuses only a script that has not written yet.
    for entry = first, last do
      -- An entry names its key, so that a backup can take the two together or not at all.
      local own_ids = entry == last and ARGV[at + 3] or '0'
      local id = redis.call('XADD', KEYS[2], '*', 'entry', ARGV[entry], 'ids', own_ids, 'key', key)
      first_id, added = first_id or id, added + 1
    end
    added_bytes, added_ids = added_bytes + bytes, added_ids + new_ids
    if key ~= '' and mode == 'lasting' then
      redis.call('HSET', KEYS[3], key, ARGV[at + 6])
    elseif key ~= '' then
      redis.call('HSET', KEYS[4], key, ARGV[at + 6])
      redis.call('EXPIRE', KEYS[4], ARGV[3])
    end
  end
  results[#results + 1] = result
  at = last + 1
end

if added > 0 then
  redis.call('HINCRBY', KEYS[1], 'appended', added)
  redis.call('HINCRBY', KEYS[1], 'backlog', added_bytes)
  if added_ids > 0 then redis.call('HINCRBY', KEYS[1], 'queued_ids', added_ids) end
  if backlog == 0 then
    redis.call('HSET', KEYS[1], 'oldest', first_id)
    -- Only a hint: workers also look for themselves, so an ACL that forbids the channel costs only time.
    redis.pcall('PUBLISH', ARGV[1], ARGV[2])
  end
end
return results
