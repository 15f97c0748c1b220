-- Recording any step: a wait, a failure, or a write that repeats or replaces an earlier one.

local function append(list, item)
  list[#list + 1] = item
end

local function is_replaced(old, new)
  local old_number, new_number = old.number or 0, new.number or 0
  if new_number ~= old_number then return new_number > old_number end
  return old.state == 'retrying' and (new.state ~= 'retrying' or (new.failures or 0) > (old.failures or 0))
end

local function end_if_due(id, step)
  if not (step.state == 'waiting' and step.deadline and step.deadline <= now) then return false end
  lib.steps.unlist(id, step)
  step.state, step.finished_at = step.kind == 'sleep' and 'done' or 'timed_out', now
  return true
end

local function take_round(old, new)
  local is_later = old.state ~= 'waiting' and (new.round or 0) > (old.round or 0)
  if is_later then old.round = new.round end
  return is_later
end

local function begin_wait(write)
  local step = write.step
  local state, value
  if step.kind == 'signal' then
    local entry = lib.keys.entry(step.subject)
    if entry then state, value = 'done', entry.result or 'null' end
  elseif step.subject then
    state, value = lib.children.run(write)
  end
  if state then step.state, step.value = state, value end
  end_if_due(write.id, step)
end

local function store_step(write, old)
  local id, step = write.id, write.step
  if old then
    lib.steps.unlist(id, old)
    lib.steps.release_batch(old)
  end
  if write.delay then step.deadline = now + write.delay end
  if step.state == 'waiting' then begin_wait(write) end
  if step.state ~= 'waiting' and step.state ~= 'retrying' then
    step.finished_at = math.min(step.finished_at or now, now)
  end
  lib.steps.save(id, step)
  local metadata = load('extras', id) or {}
  if step.kind == 'batch' or lib.steps.is_listed(step) then metadata.has_waits = true end
  if write.counters then metadata.tally = write.counters end
  if write.error then lib.jobs.add_failure({ id = id, metadata = metadata }, write.error) end
  if step.state == 'retrying' then lib.totals.add(unpack_value(lib.lost.held_record(id))[QUEUE], 'retried', 1) end
  lib.jobs.save_metadata({ id = id, metadata = metadata })
end

-- Adds the write's answer to `reply`. If the step was stored, returns the bytes that it adds to its job.
function M.record(reply, index, write)
  local old, plan = lib.steps.load(write.id, write.step.name), write.plan
  if old and not is_replaced(old, write.step) then
    local has_new_round = take_round(old, write.step)
    if end_if_due(write.id, old) or has_new_round then lib.steps.save(write.id, old) end
    return append(reply.steps, { index, old })
  end
  if plan and lib.children.is_circular(write.id, plan) then
    lib.flows.discard_stage(plan)
    return append(reply.circular, index)
  end
  local absent = plan and lib.plans.missing_from(plan)
  if absent then return append(reply.missing, { index, absent }) end
  local is_result = write.step.state == 'done'
  store_step(write, old)
  if not is_result then append(reply.steps, { index, write.step }) end
  return #(write.step.value or '') + (old and 0 or #write.step.name)
end
