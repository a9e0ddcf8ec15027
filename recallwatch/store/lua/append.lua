-- Stores several requests' entries, each request whole or not at all, together with its idempotency key or its
-- source's position.
-- Returns {outcome, detail} for each request.
local meta, stream, lasting_keys, todays_keys = unpack(KEYS)
local key_hashes = {unpack(KEYS, 3)} -- also yesterday's, and tomorrow's, since another host's clock may be ahead
local wake_channel, wake_message, todays_keys_seconds = unpack(ARGV, 1, 3)
local first_request = 4

-- A request's arguments are the fields of `Append` in partition.py: the plain ones, those of its `Position`,
-- the number of entries, and the entries.
-- Its mode is 'check' (store nothing), 'day', 'lasting', or 'removal', which is taken also over maxmemory.
local function request_at(at)
  local revision, max_bytes, max_ids, ids, mode, key, key_value, replaces,
    position, position_before, position_after, marks_field, marks, entry_count = unpack(ARGV, at, at + 13)
  return {
    revision = tonumber(revision), max_bytes = tonumber(max_bytes), max_ids = tonumber(max_ids), ids = tonumber(ids),
    mode = mode, key = key, key_value = key_value, replaces = replaces,
    position = position, position_before = position_before, position_after = position_after,
    marks_field = marks_field, marks = marks,
    first_entry = at + 14, last_entry = at + 13 + tonumber(entry_count),
  }
end

local function remembered(key)
  for _, hash in ipairs(key_hashes) do
    local value = redis.call('HGET', hash, key)
    if value then return value, hash end
  end
end

local revision, settled, backlog, held_ids, queued_ids =
  unpack(redis.call('HMGET', meta, 'revision', 'settled', 'backlog', 'held_ids', 'queued_ids'))
revision, settled, backlog = tonumber(revision), tonumber(settled), tonumber(backlog) or 0
local ids = (tonumber(held_ids) or 0) + (tonumber(queued_ids) or 0)
local results, added, added_bytes, added_ids, first_id = {}, 0, 0, 0, nil

local at = first_request
while at <= #ARGV do
  local request = request_at(at)
  local key, bytes = request.key, 0
  for entry = request.first_entry, request.last_entry do bytes = bytes + #ARGV[entry] end
  local known, known_in
  if key ~= '' then known, known_in = remembered(key) end
  local result = {'stored', ''}
  if not revision or request.revision > revision or request.revision < settled then
    result = {'stale', ''}
  elseif request.position ~= '' and (redis.call('HGET', meta, request.position) or '') ~= request.position_before then
    result = {'moved', ''}
  elseif known and known ~= request.replaces then
    result = {'known', known}
  elseif bytes > 0 and backlog + added_bytes > 0 and backlog + added_bytes + bytes > request.max_bytes then
    result = {'backlog', ''}
  elseif request.ids > 0 and ids + added_ids + request.ids > request.max_ids then
    result = {'ids', ''}
  elseif request.mode ~= 'check' then
    -- XADD is the first write, because over maxmemory Redis refuses only a script that has not written yet.
    if request.mode == 'removal' then redis.call('HDEL', meta, 'no such field') end
    for entry = request.first_entry, request.last_entry do
      -- An entry names its key, so that a backup can take the two together or not at all.
      local own_ids = entry == request.last_entry and string.format('%d', request.ids) or '0'
      local id = redis.call('XADD', stream, '*', 'entry', ARGV[entry], 'ids', own_ids, 'key', key)
      first_id, added = first_id or id, added + 1
    end
    added_bytes, added_ids = added_bytes + bytes, added_ids + request.ids
    if request.position ~= '' then redis.call('HSET', meta, request.position, request.position_after) end
    if request.marks ~= '' then redis.call('HSET', meta, request.marks_field, request.marks) end
    -- A key has one record, or an outdated one could be found first. Once lasting, it stays so.
    if known and known_in ~= lasting_keys then redis.call('HDEL', known_in, key) end
    if key ~= '' and (request.mode == 'lasting' or known_in == lasting_keys) then
      redis.call('HSET', lasting_keys, key, request.key_value)
    elseif key ~= '' then
      redis.call('HSET', todays_keys, key, request.key_value)
      redis.call('EXPIRE', todays_keys, todays_keys_seconds)
    end
  end
  results[#results + 1] = result
  at = request.last_entry + 1
end

if added > 0 then
  redis.call('HINCRBY', meta, 'appended', added)
  redis.call('HINCRBY', meta, 'backlog', added_bytes)
  if added_ids > 0 then redis.call('HINCRBY', meta, 'queued_ids', added_ids) end
  if backlog == 0 then
    redis.call('HSET', meta, 'oldest', first_id)
    -- Only a hint: workers also poll, so an ACL that forbids the channel costs only time.
    redis.pcall('PUBLISH', wake_channel, wake_message)
  end
end
return results
