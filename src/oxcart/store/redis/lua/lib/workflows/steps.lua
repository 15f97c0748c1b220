-- Storing steps, and what the end of a job means for its steps and for the steps that wait for it.
-- contract/bookkeeping.py explains the fields of jobs and flows that this uses.

M.STATES = { done = 'done', dead = 'failed', cancelled = 'cancelled' }

function M.load(id, name)
  local packed = call('HGET', key('steps', id), name)
  return packed and lib.step_format.decode(name, packed) or nil
end

function M.is_listed(step)
  return step.state == 'waiting' and step.subject
end

-- A waiting step goes behind the others that wait for its signal or child.
function M.save(id, step)
  if step.value == '' then step.value = nil end
  call('HSET', key('steps', id), step.name, lib.step_format.encode(step))
  if M.is_listed(step) then call('ZADD', key('waiters', step.subject), next_numbers(1), pack(id, step.name)) end
end

function M.unlist(id, step)
  if M.is_listed(step) then call('ZREM', key('waiters', step.subject), pack(id, step.name)) end
end

function M.end_waits(subject, state, value)
  lib.cascades.add({ kind = 'waits', subject = subject, state = state, value = value, place = next_numbers(1) })
end

function M.release_batch(step)
  if step.kind == 'batch' then lib.flows.adjust(step.subject, 'readers', -1) end
end

-- Call this for a job that will never run again.
function M.drop_waits(id, cancels_children)
  local children, fields = {}, call('HGETALL', key('steps', id))
  for i = 2, #fields, 2 do
    local step = lib.step_format.decode(fields[i - 1], fields[i])
    M.release_batch(step)
    if M.is_listed(step) then
      if cancels_children and step.kind ~= 'signal' and not step.joined then
        children[#children + 1] = step.subject
      elseif step.kind ~= 'signal' then
        step.value = 'only the wait was cancelled, not the child'
      end
      M.unlist(id, step)
      step.state, step.finished_at = 'cancelled', now
      M.save(id, step)
    end
  end
  table.sort(children)
  if #children > 0 then lib.cascades.add({ kind = 'children', ids = children, offset = 0 }) end
end

-- A member that has no entry succeeded and returned None, which keeps most batches small.
function M.keep_member_result(batch, id, metadata, how, value)
  if how.state == 'done' and value == 'null' and not (metadata.failures or metadata.duplicate) then return end
  if #value > INLINE_BYTES then lib.memory.make_room_for(#value) end
  local task = how.task or (load('jobs', id) or {})[TASK] or LOST_TASK
  local name = batch.sealed and id .. REDRIVEN or id
  M.save(batch.id, { name = name, kind = 'child', state = M.STATES[how.state], value = value, subject = task })
end

-- `value` is the job's result, or why it has none.
function M.settle(id, metadata, state, value)
  if metadata.awaited then M.end_waits(id, M.STATES[state], value) end
  if metadata.has_waits and state ~= 'dead' then M.drop_waits(id, state == 'cancelled') end
end
