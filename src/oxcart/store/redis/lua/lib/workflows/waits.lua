-- Suspending a job that waits for its steps, and waking it when a signal or a result comes.

-- The job has left the running state.
function M.suspend(job, suspension)
  local metadata = job.metadata
  if not suspension.keeps_slot then
    if metadata.group then lib.groups.free_slots(job.queue, { metadata.group }) end
    if metadata.expires_at then lib.timers.clear('job', job.id) end
    metadata.started, metadata.expires_at = nil, nil
  end
  if metadata.wakeups ~= suspension.wakeups then return lib.waiting.wait_until(job, now) end
  if suspension.deadline then return lib.waiting.wait_until(job, math.max(suspension.deadline, now)) end
  lib.waiting.block(job)
end

-- Returns the id of the first signal for the key.
function M.send_signal(signal)
  local entry = lib.keys.entry(signal.key)
  if entry then return entry.owner end
  local result = signal.value ~= 'null' and signal.value or nil
  lib.keys.save_entry(signal.key, { owner = signal.id, expires = now + signal.keep, result = result })
  lib.steps.end_waits(signal.key, 'done', signal.value)
  return signal.id
end

-- Returns the state and value of a step that waits for the flow. A batch's members may fail, since its
-- results show which did.
function M.flow_ending(flow)
  if flow.kind == 'batch' and not flow.stopping then
    flow.sealed = true
    lib.flows.mark_changed(flow)
    return 'done', 'null'
  end
  if flow.state == 'done' then return 'done', lib.flows.result(flow.id) end
  local remark = ''
  for _, entry in ipairs(flow.trail or {}) do
    if entry[3] == flow.state then remark = entry[7] end
  end
  return lib.steps.STATES[flow.state], remark
end

-- The same for a job, or nil if it is unfinished. `given` is its id, or that of a call deduplicated into it.
function M.job_ending(given, id, job)
  if not job then
    local known = lib.joins.known_parents[given]
    if lib.keys.known_successes[given] then return 'done', known and known[3] or '' end
    return 'cancelled', 'removed'
  end
  if not lib.jobs.has_ended(job.state) then return nil end
  if job.state == 'dead' then
    local failure = lib.views.unpack_list(key('errors', id), -1)[1]
    return 'failed', failure and failure.type .. ': ' .. failure.message or ''
  end
  return job.state, lib.results.fill_in(id, load('endings', id))[4]
end

-- Gives a result to each of a batch's calls that was deduplicated.
function M.keep_duplicates(batch, jobs, aliases)
  for i, id in ipairs(jobs.ids) do
    if aliases[id] then
      local owner, step = lib.jobs.load(aliases[id]), { name = id, kind = 'child' }
      if owner and owner.metadata.flow == batch.id then
        step.state, step.subject, step.joined = 'done', owner.id, true
      else
        local state, value = M.job_ending(id, aliases[id], owner)
        step.state, step.value = state or 'cancelled', value or 'deduplicated'
        step.subject = lib.new_jobs.spec_at(jobs, i).task
      end
      lib.steps.save(batch.id, step)
    end
  end
end

local function end_wait(job, step, ended)
  local metadata = job.metadata
  step.state, step.value, step.finished_at = ended.state, ended.value, now
  if step.deadline and step.deadline <= now then step.state, step.value = 'timed_out', '' end
  metadata.step_bytes, metadata.wakeups = metadata.step_bytes + #step.value, (metadata.wakeups or 0) + 1
  lib.steps.save(job.id, step)
  if not (metadata.suspended and (job.state == 'delayed' or job.state == 'blocked')) then
    return lib.jobs.save_metadata(job)
  end
  lib.waiting.leave_state(job)
  lib.waiting.wait_until(job, now)
end

function M.tell_waiters(ended, budget)
  local waiters, cost = key('waiters', ended.subject), 4 + math.floor(#ended.value / INLINE_BYTES)
  local limit = math.ceil(budget / cost)
  local members = call('ZRANGEBYSCORE', waiters, '-inf', ended.place, 'LIMIT', 0, limit)
  call_with('ZREM', waiters, members)
  for _, member in ipairs(members) do
    local id, name = unpack_value(member)
    local job, step = lib.jobs.load(id, 'blocked'), lib.steps.load(id, name)
    if job and step then end_wait(job, step, ended) end
  end
  return cost * #members, #members < limit
end
