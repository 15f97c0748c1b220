-- A step is stored under its name as a list, with false for what it lacks. Redis keeps a hash in a third of the
-- space while no value in it is over 64 bytes, which the names of the fields would exceed.

function M.encode(step)
  local values = {
    step.kind, step.state, step.number or false, step.started_at or false, step.finished_at or false,
    step.value or false, step.subject or false, step.deadline or false,
  }
  if step.failures or step.secret or step.joined or step.follows or step.round then
    values[9] = {
      failures = step.failures, secret = step.secret, joined = step.joined, follows = step.follows, round = step.round,
    }
  end
  return pack(values)
end

function M.decode(name, packed)
  local values = unpack_value(packed)
  local step = values[9] or {}
  step.name, step.kind, step.state, step.number = name, values[1], values[2], values[3] or nil
  step.started_at, step.finished_at, step.value = values[4] or nil, values[5] or nil, values[6] or nil
  step.subject, step.deadline = values[7] or nil, values[8] or nil
  return step
end
