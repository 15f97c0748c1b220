-- The jobs and flows that a step runs.

-- Most keys are free, which saves a walk up a chain of callers that may be long.
local function held_keys(plan)
  local names = {}
  if plan.flow and plan.flow.key then names[plan.flow.key.name] = lib.keys.entry(plan.flow.key.name) end
  for _, jobs in ipairs(plan.jobs) do
    local dedupe = jobs.traits.key
    for _, name in ipairs(dedupe and (jobs.keys or { dedupe.name }) or {}) do names[name] = lib.keys.entry(name) end
  end
  return names
end

-- Returns whether the plan has a key held by the job, a flow that it is in, or what ran those.
function M.is_circular(id, plan)
  local names, found = held_keys(plan), false
  local metadata = next(names) and load('extras', id)
  while metadata and not found do
    local caller = metadata.caller
    found = metadata.key and names[metadata.key.name]
    lib.flows.each(metadata, function(flow)
      found, caller = found or flow.key and names[flow.key.name], caller or flow.caller
    end)
    metadata = caller and load('extras', caller)
  end
  return found
end

-- Adds the step's child if the write has a plan. Returns the step's state and value if the child has ended.
function M.run(write)
  local step, given = write.step, write.step.subject
  -- Without a plan the child has just been redriven, and only a success is removed as it ends.
  if not write.plan then lib.keys.known_successes[given] = true end
  local owner = write.plan and lib.plans.add(write.plan, {})[given]
  if owner then step.subject, step.joined = owner, true end
  local caller, child = not step.joined and write.id, lib.jobs.load(step.subject)
  local flow = not child and lib.flows.load(step.subject)
  if flow then
    flow.awaited, flow.caller = true, caller or flow.caller
    if step.kind == 'batch' then flow.readers = (flow.readers or 0) + 1 end
    lib.flows.mark_changed(flow)
    if lib.flows.is_unfinished(flow) then return nil end
    return lib.waits.flow_ending(flow)
  end
  local state, value = lib.waits.job_ending(given, step.subject, child)
  if state then return state, value end
  child.metadata.awaited, child.metadata.caller = true, caller or child.metadata.caller
  lib.jobs.save_metadata(child)
end
