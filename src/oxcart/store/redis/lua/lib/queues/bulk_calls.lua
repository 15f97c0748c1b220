-- Taking jobs from a queue that has bulk tasks, where a slot is for a call. See Bulk in the contract.
--
-- A job here is { id, due, group, has_slot, call_order, kind, packed, is_gathered }. The jobs of a call have
-- one kind: the same task and group, and all or none of them have the group's slots. A Bulk is { size, wait }.

local enough_jobs = request.fetch.enough_jobs or PAGE

-- The state of one `M.pop`.
local queue, tasks, limits, any_resting, popped, popped_records, took_slot, calls_made, rate_room, work

local function described(ids)
  local jobs, records, all_metadata = {}, lib.records.packed(ids, queue), lib.records.metadata_of(ids)
  for i, id in ipairs(ids) do
    -- This reads the fields up to the delay, after the array's header, and so leaves the arguments packed.
    local _, _, task, _, enqueued_at, delay = cmsgpack.unpack_limit(records[i], DELAY, 1)
    local metadata = all_metadata[i]
    local group = metadata and metadata.group
    local due = metadata and metadata.due or enqueued_at + (delay > 0 and delay or 0)
    local job = { id = id, due = due, kind = task, packed = records[i] }
    if group then
      job.group, job.has_slot, job.call_order = group, metadata.started, metadata.call_order
      job.kind = lib.bulk_kinds.of(task, group, metadata.started)
    end
    jobs[i] = job
  end
  return jobs
end

local function bulk_of(job)
  return tasks[job.kind:match('^%S+')]
end

local function ids_of(jobs)
  local ids = {}
  for i, job in ipairs(jobs) do ids[i] = job.id end
  return ids
end

local function joined(first, second, most)
  local all = {}
  for i = 1, math.min(#first + #second, most) do all[i] = first[i] or second[i - #first] end
  return all
end

local function ready_list(group)
  return group == '' and key('ready', queue) or lib.groups.ready_list(queue, group)
end

local function leave_ready_list(ids, group)
  call_with('ZREM', ready_list(group), ids)
  if group ~= '' then call_with('ZREM', key('grouped', queue), ids) end
end

-- The first jobs each begin a call. Later jobs only fill those calls.
local function calls_at_head(group, share)
  local calls, unfilled, planned, skipped, offset, count = {}, {}, #popped, 0, 0, share
  while true do
    local ids = call('ZRANGE', ready_list(group), offset, offset + count - 1)
    for _, job in ipairs(described(ids)) do
      local jobs = unfilled[job.kind]
      if not jobs and #calls < share and planned < enough_jobs then
        local bulk = bulk_of(job)
        local held_until = bulk and lib.bulk_kinds.entry(queue, job.kind).held_until or 0
        jobs = { size = bulk and bulk[1] or 1 }
        -- Held jobs are read only as far as it takes to tell a backlog.
        if held_until > now then jobs.size, jobs.held_until = BULK_LOOK_AHEAD, held_until end
        calls[#calls + 1], unfilled[job.kind], planned = jobs, jobs, planned + jobs.size
      end
      work = work + 1
      if jobs then
        local count_now = #jobs + 1
        jobs[count_now] = job
        if count_now == jobs.size then
          unfilled[job.kind] = nil
          if not (#calls < share and planned < enough_jobs or next(unfilled)) then return calls end
        end
      elseif lib.bulk_kinds.is_ordered(queue, group) then
        calls[#calls].is_cut_short = true
        return calls
      else
        skipped = skipped + 1
        if skipped == BULK_LOOK_AHEAD or not next(unfilled) then return calls end
      end
    end
    if #ids < count then return calls end
    offset, count = offset + count, BULK_READ
  end
end

local function entry_of(kind)
  local entry, name = lib.bulk_kinds.entry(queue, kind)
  return entry.ids or {}, entry.expires or 0, name
end

-- This does not change when the jobs were due.
local function delay(ids, group, time)
  leave_ready_list(ids, group)
  add_scored(key('delayed', queue), ids, time)
end

-- Returns false for a backlog, which would cost too much to move for each hold.
local function pass_held(jobs, group)
  if #jobs < BULK_LOOK_AHEAD then
    delay(ids_of(jobs), group, jobs.held_until)
    return true
  end
  -- For the jobs without a group, this only sets the time of the next visit.
  lib.groups.rest(queue, group, jobs.held_until)
  return false
end

-- Delays the jobs, and lists them for a later call.
local function gather(jobs, group, time)
  local ids, is_listed = ids_of(jobs), {}
  delay(ids, group, time)
  local listed, expires, name = entry_of(jobs[1].kind)
  for _, id in ipairs(listed) do is_listed[id] = true end
  for _, id in ipairs(ids) do
    if not is_listed[id] then listed[#listed + 1] = id end
  end
  lib.keys.save_entry(name, { ids = listed, expires = math.max(expires, time) })
end

-- Returns the listed jobs that are still waiting for a call. The others leave the list.
local function gathered(kind)
  local listed, expires, name = entry_of(kind)
  local delayed, jobs = {}, {}
  if #listed == 0 then return jobs end
  for _, id in ipairs(listed) do
    if call('ZSCORE', key('delayed', queue), id) then delayed[#delayed + 1] = id end
  end
  for _, job in ipairs(described(delayed)) do
    job.is_gathered = true
    if job.kind == kind and job.due <= now then jobs[#jobs + 1] = job end
  end
  lib.keys.save_entry(name, { ids = ids_of(jobs), expires = expires })
  return jobs
end

-- Returns the jobs of the call, or else nil and until when the ready ones should wait for more.
local function filled(jobs, size, wait)
  local first, due = jobs[1], math.huge
  if first.has_slot and limits.group_concurrency and #lib.running_calls.listed(queue, 'retries ' .. first.group) > 0 then
    -- Each retry has a slot already, so nothing else keeps two calls of them apart.
    return nil, now + BULK_RETRY_WAIT
  end
  for i = 1, #jobs do
    if jobs[i].due < due then due = jobs[i].due end
  end
  local is_complete = jobs.is_cut_short or first.call_order
  if is_complete or due + wait <= now then return joined(jobs, gathered(first.kind), size) end
  local all = #jobs + #entry_of(first.kind) >= size and joined(gathered(first.kind), jobs, size)
  if all and #all == size then return all end
  return nil, due + wait
end

-- Delayed jobs would lose their places, so the group rests until it has another job.
local function fill_in_place(group, time)
  local _, again = lib.groups.allowance(queue, group, 0, any_resting)
  lib.groups.rest(queue, group, again or time)
  if not again then lib.keys.save_entry('#filling ' .. queue .. ' ' .. group, { expires = time, held_until = time }) end
end

local function stop_filling(group)
  local name, resting = '#filling ' .. queue .. ' ' .. group, key('resting', queue)
  local entry = lib.keys.entry(name)
  if not (entry and entry.held_until) then return end
  if lib.zsets.score(resting, group) == entry.held_until then call('ZREM', resting, group) end
  lib.keys.save_entry(name, { expires = entry.expires })
end

local function list_as_running(first, ids)
  if limits.concurrency then lib.running_calls.add(queue, 'calls', ids) end
  if not (first.group and limits.group_concurrency) then return end
  lib.running_calls.add(queue, 'calls ' .. first.group, ids)
  if first.has_slot then lib.running_calls.add(queue, 'retries ' .. first.group, ids) end
end

local function take(jobs, count, group)
  local ids, ready, delayed, before = {}, {}, {}, #popped
  for i = 1, count do
    local job = jobs[i]
    local id = job.id
    ids[i], popped[before + i], popped_records[before + i] = id, id, job.packed
    if job.is_gathered then delayed[#delayed + 1] = id else ready[i - #delayed] = id end
    if group ~= '' then took_slot[id] = true end
  end
  leave_ready_list(ready, group)
  call_with('ZREM', key('delayed', queue), delayed)
  if group ~= '' then
    call('HINCRBY', key('slots', queue), group, count)
    lib.groups.log_starts(queue, group, count)
  end
  if bulk_of(jobs[1]) then list_as_running(jobs[1], ids) end
  calls_made, rate_room = calls_made + 1, rate_room - count
end

-- Returns false if the group must rest: for its rate, a hold, or its call to fill.
local function start_or_gather(ready, group)
  if ready.held_until then return pass_held(ready, group) end
  local bulk, jobs, time = bulk_of(ready[1]), ready, nil
  if bulk then jobs, time = filled(ready, bulk[1], bulk[2]) end
  if not jobs and lib.bulk_kinds.is_ordered(queue, group) then
    fill_in_place(group, time)
    return false
  elseif not jobs then
    gather(ready, group, time)
    return true
  end
  local count, again = math.min(#jobs, rate_room), nil
  if group ~= '' then count, again = lib.groups.allowance(queue, group, count, any_resting) end
  if again then lib.groups.rest(queue, group, again) else take(jobs, count, group) end
  return not again
end

-- Returns whether the group should have another turn.
local function take_turn(group, share)
  work = work + 4
  local free, before = math.huge, calls_made
  if group ~= '' and limits.group_concurrency then
    local slots_used = tonumber(call('HGET', key('slots', queue), group)) or 0
    free = limits.group_concurrency - slots_used + lib.running_calls.extra_jobs(queue, 'calls ' .. group)
  end
  if free <= 0 then return false end
  if group ~= '' and any_resting then stop_filling(group) end
  for _, jobs in ipairs(calls_at_head(group, math.min(share, free))) do
    if rate_room > 0 and not start_or_gather(jobs, group) then return false end
  end
  return call('EXISTS', ready_list(group)) == 1 and calls_made - before < free
end

local function may_go_on(slots)
  return calls_made < slots and #popped < enough_jobs and rate_room > 0 and work < 2 * PAGE
end

local function take_turns(slots)
  local turns, more = key('turns', queue), call('EXISTS', ready_list('')) == 1
  if call('EXISTS', turns) == 0 then
    while more and may_go_on(slots) do more = take_turn('', slots - calls_made) end
    return more
  end
  if more then call('ZADD', turns, 'NX', next_numbers(1), '') end
  while may_go_on(slots) and call('EXISTS', turns) == 1 do
    local share = math.max(math.floor((slots - calls_made) / call('ZCARD', turns)), 1)
    local group = call('ZPOPMIN', turns)[1]
    if take_turn(group, share) then call('ZADD', turns, next_numbers(1), group) end
  end
  return call('EXISTS', turns) == 1
end

-- Returns the ids, whether more are ready, the set of those that took a group slot, the number of calls,
-- and the packed records.
function M.pop(name, bulk_tasks, slots, is_any_resting)
  queue, tasks, limits, any_resting = name, bulk_tasks, lib.queues.limits(name), is_any_resting
  popped, popped_records, took_slot, calls_made, work = {}, {}, {}, 0, 0
  rate_room = limits.rate and lib.rates.allowance(queue, limits.rate) or math.huge
  local more = take_turns(slots)
  if limits.concurrency or limits.group_concurrency then lib.running_calls.forget() end
  return popped, more, took_slot, calls_made, popped_records
end
