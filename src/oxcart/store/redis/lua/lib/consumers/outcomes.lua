-- Recording every outcome but success: a job is handed back, retried, cancelled or dead.

local function held_job(id)
  local job = lib.jobs.from_record(id, unpack_value(lib.lost.held_record(id)), 'running')
  job.started_at = lib.zsets.score(key('running', job.queue), id)
  return job
end

-- Returns when the job is due.
local function hold_back(job, what, time)
  if what == 'group' and job.metadata.group then
    lib.groups.rest(job.queue, job.metadata.group, time)
  elseif what == 'queue' then
    local settings = lib.queues.settings(job.queue)
    settings.held_until = math.max(settings.held_until or 0, time)
    save('queues', job.queue, settings)
  elseif what == 'calls' then
    if lib.bulk_kinds.is_ordered(job.queue, job.metadata.group) then
      job.metadata.call_order = next_numbers(1)
    else
      job.metadata.started = nil
      if job.metadata.group then lib.groups.free_slots(job.queue, { job.metadata.group }) end
    end
    time = lib.bulk_kinds.hold(job, time)
  end
  return time
end

local function requeue(job, outcome)
  lib.waiting.leave_state(job)
  job.metadata.started, job.metadata.goes_first = true, outcome.hold == 'calls' or nil
  job.metadata.call_order = nil
  if job.metadata.expires_at then lib.timers.set('job', job.id, job.metadata.expires_at) end
  if lib.queues.limits(job.queue).concurrency then lib.active_queues.notify(job.queue) end
  if outcome.error then lib.jobs.add_failure(job, outcome.error) end
  if outcome.suspension then return lib.waits.suspend(job, outcome.suspension) end
  if outcome.state == 'ready' then return lib.waiting.hand_back(job) end
  if outcome.error then lib.totals.add(job.queue, 'retried', 1) end
  lib.waiting.wait_until(job, hold_back(job, outcome.hold, now + (outcome.delay or 0)))
end

function M.record(outcome)
  if not lib.reports.is_current(outcome, call('HGET', lib.reports.own_claims(), outcome.id)) then return end
  local job = held_job(outcome.id)
  call('HDEL', lib.reports.own_claims(), job.id)
  if job.metadata.cancel or outcome.state == 'cancelled' then
    return lib.finish.cancelled(job, job.metadata.cancel or 'cancelled')
  end
  job.metadata.tally = outcome.tally or job.metadata.tally
  job.metadata.suspended = outcome.suspension and true
  if outcome.escaped then job.metadata.escaped = outcome.escaped[1] and outcome.escaped end
  if outcome.state == 'dead' then
    local keep = outcome.keep_dead
    if outcome.unannounced then keep = lib.dead.await_announcement(job, keep) end
    lib.dead.bury(job, outcome.error, outcome.cause or '', keep)
  else
    requeue(job, outcome)
  end
  lib.reports.accept_handoff(job.id)
end
