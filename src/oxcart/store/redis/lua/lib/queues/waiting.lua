-- Putting jobs where they wait, and taking them out again.

-- `group` is nil for jobs that need no group slot: they have no group, or have their slot.
function M.make_due_in(group, queue, ids, priority, due)
  if not group or due > now then return lib.ready.make_due(queue, ids, priority, due) end
  local first = next_numbers(#ids)
  add_scored(key('grouped', queue), ids, lib.ready.band_of(priority) + first, 1)
  add_scored(lib.groups.ready_list(queue, group), ids, lib.ready.band_of(priority) + first, 1)
  lib.groups.offer_turn(queue, group, first)
end

function M.awaited_group(metadata)
  return metadata and not metadata.started and metadata.group or nil
end

function M.wait_until(job, due)
  job.metadata.due = due
  lib.jobs.save_metadata(job)
  M.make_due_in(M.awaited_group(job.metadata), job.queue, { job.id }, job.record[PRIORITY], due)
end

local function waits_alike(job, other)
  return other and job.queue == other.queue and job.metadata.due == other.metadata.due
    and job.record[PRIORITY] == other.record[PRIORITY] and job.metadata.group == other.metadata.group
end

-- The jobs must have `due` in their metadata, and no group slot.
function M.wait_in_order(jobs)
  local saved, ids = {}, {}
  for i, job in ipairs(jobs) do
    saved[2 * i - 1], saved[2 * i], ids[#ids + 1] = job.id, pack(job.metadata), job.id
    if not waits_alike(job, jobs[i + 1]) then
      M.make_due_in(job.metadata.group, job.queue, ids, job.record[PRIORITY], job.metadata.due)
      ids = {}
    end
  end
  call_with('HSET', prefix .. 'extras', saved)
end

function M.hand_back(job)
  lib.jobs.save_metadata(job)
  local number = next_numbers(1)
  call('ZADD', key('ready', job.queue), lib.ready.band_of(job.record[PRIORITY]) - number, job.id)
  lib.active_queues.notify(job.queue, number)
end

function M.block(job)
  lib.jobs.save_metadata(job)
  call('ZADD', key('blocked', job.queue), now, job.id)
end

function M.leave_state(job)
  local group = job.state == 'ready' and M.awaited_group(job.metadata)
  if not group then return call('ZREM', key(job.state, job.queue), job.id) end
  local ready_list = lib.groups.ready_list(job.queue, group)
  call('ZREM', key('grouped', job.queue), job.id)
  call('ZREM', ready_list, job.id)
  if call('EXISTS', ready_list) == 0 then call('ZREM', key('turns', job.queue), group) end
end

-- Lets a blocked job go on if it has nothing left to wait for, and saves its metadata either way.
function M.unblock_if_free(job)
  if job.metadata.behind or (job.metadata.waiting or 0) > 0 then return lib.jobs.save_metadata(job) end
  M.leave_state(job)
  M.wait_until(job, math.max(lib.jobs.due_of(job), now))
end

-- Returns the jobs' indexes, with those that have a `call_order` last, and in that order.
local function waking_order(count, all_metadata)
  local indexes, put_aside = {}, {}
  for i = 1, count do
    local list = all_metadata[i] and all_metadata[i].call_order and put_aside or indexes
    list[#list + 1] = i
  end
  table.sort(put_aside, function(a, b) return all_metadata[a].call_order < all_metadata[b].call_order end)
  for _, i in ipairs(put_aside) do indexes[#indexes + 1] = i end
  return indexes
end

-- Makes a page of due jobs ready. Returns when the next delayed job is due.
function M.promote(queue)
  local delayed = key('delayed', queue)
  local ids = lib.zsets.due(delayed, PAGE)
  call('ZREMRANGEBYRANK', delayed, 0, #ids - 1)
  local records, all_metadata = lib.records.packed(ids, queue), lib.records.metadata_of(ids)
  local alike, priority, group = {}, nil, nil
  for _, i in ipairs(waking_order(#ids, all_metadata)) do
    local its_priority, its_group = unpack_value(records[i])[PRIORITY], M.awaited_group(all_metadata[i])
    -- Jobs that go first are numbered up from the start of their band, so they keep their order.
    if all_metadata[i] and all_metadata[i].goes_first then its_priority = its_priority + 0.5 end
    if #alike > 0 and (its_priority ~= priority or its_group ~= group) then
      M.make_due_in(group, queue, alike, priority, now)
      alike = {}
    end
    alike[#alike + 1], priority, group = ids[i], its_priority, its_group
  end
  M.make_due_in(group, queue, alike, priority, now)
  return lib.zsets.lowest_score(delayed)
end
