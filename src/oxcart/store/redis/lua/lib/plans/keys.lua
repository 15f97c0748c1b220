-- Who owns a dedupe key: { owner, expires, result, unconfirmed }. An entry with an expiry (a throttle, or a
-- remembered success) stands until then, whatever becomes of its owner. See KeyEntry.

-- The ids that stand for a job or flow that has succeeded, even if it was removed.
M.known_successes = {}

function M.entry(name)
  local entry = load('keys', name)
  if entry and entry.expires and entry.expires <= now then
    call('HDEL', prefix .. 'keys', name)
    lib.timers.clear('key', name)
    return nil
  end
  return entry
end

function M.save_entry(name, entry)
  save('keys', name, entry)
  if entry.expires then lib.timers.set('key', name, entry.expires) end
end

local function new_entry(dedupe, owner)
  if dedupe.mode == 'once' then return { owner = owner, expires = now + (dedupe.window or 0) } end
  if dedupe.mode ~= 'throttle' then return { owner = owner } end
  return { owner = owner, expires = now + (dedupe.window or 0), result = '', unconfirmed = true }
end

function M.take(dedupe, owner)
  M.save_entry(dedupe.name, new_entry(dedupe, owner))
end

-- A large flow is cancelled a page at a time, so the job itself may not show it yet.
function M.is_being_cancelled(metadata)
  return metadata and (metadata.cancel or lib.flows.is_stopping(metadata))
end

-- Makes a new job's id stand for the key's owner, also in the joins that name it.
function M.deduplicate(id, entry, aliases)
  local result = entry.expires and (entry.result or 'null') or ''
  M.known_successes[id] = entry.expires and not entry.unconfirmed
  aliases[id], lib.joins.known_parents[id] = entry.owner, { entry.owner, result == '' and 'deleted' or 'done', result }
end

-- Returns the jobs that got their keys, and the positions of those that must debounce or follow a
-- stored owner. The jobs that were deduplicated are added to `aliases`.
function M.take_free(jobs, aliases)
  local dedupe = jobs.traits.key
  local names, debounces, is_once = jobs.keys or { dedupe.name }, dedupe.mode == 'debounce', dedupe.mode == 'once'
  local stored, entry = values_of(prefix .. 'keys', names), new_entry(dedupe, '')
  -- `latest` has, for each key, the job whose arguments and options are stored.
  local ids, latest, taken, numbers, entries, contested = {}, {}, {}, {}, {}, {}
  for i, name in ipairs(names) do
    local id, number = jobs.ids[i], numbers[name]
    local old = not number and stored[i] and unpack_value(stored[i])
    if is_once and (number or old and M.entry(name)) then
      aliases[id] = number and ids[number] or old.owner
    elseif number then
      M.deduplicate(id, { owner = ids[number] }, aliases)
      if debounces then latest[number] = i end
    elseif old and (debounces or not old.expires and M.is_being_cancelled(load('extras', old.owner or ''))) then
      contested[#contested + 1] = i
    elseif old and old.owner and (not old.expires or M.entry(name)) then
      M.deduplicate(id, old, aliases)
    else
      number = #ids + 1
      ids[number], latest[number], taken[number], numbers[name], entry.owner = id, i, name, number, id
      entries[2 * number - 1], entries[2 * number] = name, pack(entry)
    end
  end
  call_with('HSET', prefix .. 'keys', entries)
  if entry.expires then lib.timers.set_many('key', taken, entry.expires) end
  local fresh = { traits = jobs.traits, ids = ids, keys = taken }
  if is_once then jobs.traits.key, fresh.keys = nil, nil end
  for _, name in ipairs({ 'args', 'tasks', 'options' }) do
    local column, chosen = jobs[name], {}
    for number = 1, column and #latest or 0 do chosen[number] = column[latest[number]] end
    fresh[name] = column and chosen
  end
  return fresh, contested
end

-- `result` is nil unless the owner succeeded. The key passes to `heir`, the job or flow that the owner
-- was still waiting behind.
function M.free(dedupe, owner, result, heir)
  local entry = load('keys', dedupe.name)
  if not entry or entry.owner ~= owner then return end
  if result and (entry.expires or dedupe.mode == 'unique' and dedupe.window) then
    entry.expires, entry.unconfirmed = entry.expires or now + dedupe.window, nil
    entry.result = #result > INLINE_BYTES and '' or result ~= 'null' and result or nil
  elseif entry.expires then
    return
  elseif heir then
    entry.owner = heir
  else
    return call('HDEL', prefix .. 'keys', dedupe.name)
  end
  M.save_entry(dedupe.name, entry)
end

function M.may_retake(dedupe, owner)
  if not dedupe or dedupe.mode == 'throttle' then return true end
  local entry = M.entry(dedupe.name)
  return not entry or entry.owner == owner
end

function M.retake(dedupe, owner)
  if dedupe and dedupe.mode ~= 'throttle' then M.take(dedupe, owner) end
end

function M.debounced_due(dedupe, first_enqueued_at, due)
  due = math.max(due, now + (dedupe.window or 0))
  return dedupe.max_wait and math.min(due, first_enqueued_at + dedupe.max_wait) or due
end
