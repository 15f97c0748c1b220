-- Fetching jobs: each active queue makes its due jobs ready, then starts as many as its limits allow.

M.ACTIVE_QUEUES = prefix .. 'agenda'

-- A fetch is shared between at most this many queues, since each visit has a fixed cost.
local MOST_SHARES = 4

local function earlier(one, other)
  return one and other and math.min(one, other) or one or other
end

-- Returns how many jobs may start in the queue. If a rate or a hold allows none, also returns when one may.
local function queue_allowance(queue, bulk)
  local settings, limits = lib.queues.settings(queue), lib.queues.limits(queue)
  if settings.paused then return 0 end
  if (settings.held_until or 0) > now then return 0, settings.held_until end
  local room = math.huge
  if limits.concurrency then room = limits.concurrency - call('ZCARD', key('running', queue)) end
  if bulk and limits.concurrency then room = room + lib.running_calls.extra_jobs(queue, 'calls') end
  if room <= 0 or not limits.rate then return math.max(room, 0) end
  local allowed, again = lib.rates.allowance(queue, limits.rate)
  return math.min(room, allowed), again
end

-- A job with metadata may have expired, or be a retry whose group may not start anything now.
local function may_start(queue, id, took_slot, any_resting)
  local job = lib.jobs.from_record(id, load('jobs', id), 'running')
  local group, expires_at = job.metadata.group, job.metadata.expires_at
  if expires_at and expires_at <= now then
    lib.finish.cancelled(job, 'expired')
    return false
  end
  if took_slot or not group then return true end
  local _, again = lib.groups.allowance(queue, group, 1, any_resting)
  if again then lib.waiting.wait_until(job, again) else lib.groups.log_starts(queue, group, 1) end
  return not again
end

local function start_jobs(queue, limit, any_resting, claims, bulk)
  local popped, more, fresh, calls, records
  if bulk then
    popped, more, fresh, calls, records = lib.bulk_calls.pop(queue, bulk, limit, any_resting)
  elseif call('EXISTS', key('turns', queue)) == 1 then
    popped, more, fresh = lib.groups.pop_in_turns(queue, limit, any_resting)
  else
    popped, more = lib.zsets.pop_lowest(key('ready', queue), limit)
  end
  if #popped == 0 then return 0, more end
  records = records or lib.records.packed(popped, queue)
  local all_metadata = lib.records.packed_metadata(popped)
  local ids, metadata, offset = {}, claims.metadata, #claims.ids
  for i = 1, #popped do
    local id, packed = popped[i], all_metadata[i]
    local took_slot = fresh and fresh[id]
    -- Searching is cheaper than unpacking, and a false match only costs a call of `may_start`.
    local is_doubtful = packed
      and (packed:find('expires_at', 1, true) or not took_slot and packed:find('group', 1, true))
    if not is_doubtful or may_start(queue, id, took_slot, any_resting) then
      local number = #ids + 1
      ids[number], claims.ids[offset + number], claims.records[offset + number] = id, id, records[i]
      if packed then
        metadata[#metadata + 1] = pack(id)
        metadata[#metadata + 1] = packed
      end
    end
  end
  add_scored(key('running', queue), ids, now)
  local has_enough = bulk and #claims.ids >= (request.fetch.enough_jobs or PAGE)
  claims.slots_left = has_enough and 0 or claims.slots_left - math.min(#ids, calls or limit)
  local rate = lib.queues.limits(queue).rate
  if rate then lib.rates.log_starts(queue, rate, #ids) end
  -- A job that did not start may have given its group's slot to another.
  return #ids, more or #ids < #popped
end

-- Returns whether the queue has more that could start now.
local function visit(queue, limit, claims, bulk)
  local delayed, resting = key('delayed', queue), key('resting', queue)
  local next_due, next_rested = lib.zsets.lowest_score(delayed), lib.zsets.lowest_score(resting)
  if next_due and next_due <= now then next_due = lib.waiting.promote(queue) end
  if next_rested and next_rested <= now then next_rested = lib.groups.recall_rested(queue) end
  local room, again = queue_allowance(queue, bulk)
  local more, rescan = false, bulk or lib.queues.limits(queue).group_rate
  if room > 0 then
    local started
    started, more = start_jobs(queue, math.min(limit, room), next_rested, claims, bulk)
    if started == room or bulk then
      room, again = queue_allowance(queue, bulk)
      more = more and room > 0
    end
    if rescan or next_rested then
      next_due, next_rested = lib.zsets.lowest_score(delayed), lib.zsets.lowest_score(resting)
    end
  end
  local time = more and next_numbers(1) or earlier(again, earlier(next_due, next_rested))
  if time then call('ZADD', M.ACTIVE_QUEUES, time, queue) else call('ZREM', M.ACTIVE_QUEUES, queue) end
  lib.active_queues.notified[queue] = nil
  if time and time <= now then lib.active_queues.wake(queue) end
  return more
end

local function is_served(queue, fetch)
  if not fetch.listed then
    fetch.listed = {}
    for _, name in ipairs(fetch.queues or fetch.exclude or {}) do fetch.listed[name] = true end
  end
  if fetch.queues then return fetch.listed[queue] end
  return not (fetch.listed[queue] or lib.queues.limits(queue).external)
end

function M.next_visit(fetch)
  local entries = call('ZRANGE', M.ACTIVE_QUEUES, 0, -1, 'WITHSCORES')
  for i = 1, #entries, 2 do
    if is_served(entries[i], fetch) then return math.max(tonumber(entries[i + 1]), now) end
  end
end

local function needs_free_slots(queue, fetch)
  local limits = lib.queues.limits(queue)
  local is_limited = limits.concurrency or limits.rate or limits.group_concurrency or limits.group_rate
  return (is_limited or fetch.bulk and fetch.bulk[queue]) and is_served(queue, fetch)
end

-- Returns { ids, records, metadata, slots_left }, or nil if the fetch is declined.
-- The records and metadata are still packed.
function M.fetch(consumer, fetch)
  local queues, limit = call('ZRANGEBYSCORE', M.ACTIVE_QUEUES, '-inf', now), math.min(fetch.limit, PAGE)
  for _, queue in ipairs(fetch.ahead and queues or {}) do
    if needs_free_slots(queue, fetch) then return nil end
  end
  local claims = { ids = {}, records = {}, metadata = {}, slots_left = limit }
  local share = math.ceil(limit / math.max(1, math.min(#queues, MOST_SHARES)))
  for _ = 1, 2 do
    local unfinished = {}
    for _, queue in ipairs(queues) do
      local left = claims.slots_left
      if is_served(queue, fetch) then
        if left == 0 and limit > 0 then
          -- This consumer is full, but may have taken the wake-up that was meant for that queue.
          lib.active_queues.wake(queue)
          break
        end
        local bulk = fetch.bulk and fetch.bulk[queue]
        if visit(queue, math.min(share, left), claims, bulk) then unfinished[#unfinished + 1] = queue end
      end
    end
    if claims.slots_left == 0 then break end
    queues, share = unfinished, limit
  end
  set_all(key('held', consumer), claims.ids, string.format('%d', fetch.token))
  return claims
end
