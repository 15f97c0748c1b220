-- Adding a plan's flow, which may have to wait for its debounce or for its key.

function M.open(flow, plan, aliases)
  flow.state = 'running'
  lib.flows.mark_changed(flow)
  if plan.flow.on_complete then save('plans', flow.id .. ' complete', plan.flow.on_complete) end
  if plan.flow.on_success then save('plans', flow.id .. ' success', plan.flow.on_success) end
  lib.plans.add_contents(plan, flow.kind == 'run' and { run = flow.id } or { flow = flow.id, run = flow.run }, aliases)
end

-- A held flow keeps its plan aside until its debounce and its predecessor are over.
local function hold_plan(flow, plan)
  local given = plan.flow
  flow.due = given.key.mode == 'debounce' and lib.keys.debounced_due(given.key, flow.created_at, now) or now
  flow.steps, flow.key, flow.keep, flow.drafted_as = given.steps, given.key, given.keep, given.id
  flow.tags = given.tags
  lib.flows.mark_changed(flow)
  save('plans', flow.id .. ' held', plan)
  if plan.stage then lib.timers.clear('stage', plan.stage) end
  lib.timers.set('flow', flow.id, flow.due)
end

function M.open_held(flow)
  if not flow or flow.state ~= 'delayed' or flow.behind or flow.due > now then return end
  if lib.flows.is_stopping({ flow = flow.id, run = flow.run }) then return lib.flows.cancel(flow) end
  M.open(flow, lib.flows.end_hold(flow), {})
end

-- Whether `waiter` cannot end before that flow has, through any nesting and keys.
local function waits_for(waiter, id)
  local ids, seen = { id }, { [id] = true }
  local function note(other)
    if other and not seen[other] then ids[#ids + 1], seen[other] = other, true end
  end
  for _, each in ipairs(ids) do
    if each == waiter.id or #ids > MAX_WAITERS then return true end
    local flow = lib.flows.load(each)
    if flow then
      for _, outer in ipairs(flow.within or {}) do note(outer) end
      note(flow.successor)
    end
  end
  return false
end

-- Returns the pipelines that a new flow is nested in, or nil, and whether `owner` is `outer` or around it.
-- A pipeline that `owner` waits for is left out, since the new flow waits behind `owner`.
local function nesting(outer, kind, owner)
  if not outer then return nil, false end
  local within, first, follows = { outer.id, unpack(outer.within or {}) }, 1, false
  while owner and within[first] and waits_for(owner, within[first]) do
    first, follows = first + 1, follows or within[first] == owner.id
  end
  if kind == 'pipeline' and #within - first + 1 >= MAX_NESTING then first = first + 1 end
  return within[first] and { unpack(within, first) }, follows
end

-- If the flow is deduplicated, returns the id of its key's owner.
function M.add(plan, placement, aliases)
  local dedupe, outer = plan.flow.key, lib.flows.load(placement.flow)
  local group = plan.flow.group or outer and outer.group
  local mode, entry = dedupe and dedupe.mode, dedupe and lib.keys.entry(dedupe.name)
  local owner = entry and not entry.expires and lib.flows.load(entry.owner)
  -- A pipeline that hands off a flow with its own key is followed by the new flow, as a job would be.
  local within, follows = nesting(outer, plan.flow.kind, owner)
  if owner and not follows and (mode == 'replace' or lib.flows.is_stopping({ flow = owner.id, run = owner.run })) then
    lib.flows.cancel(owner)
  elseif entry and not follows and (mode == 'unique' or mode == 'throttle') then
    lib.flows.discard_stage(plan)
    lib.keys.deduplicate(plan.flow.id, entry, aliases)
    return entry.owner
  elseif owner and owner.state == 'delayed' then
    lib.flows.discard_stage(lib.flows.take_plan(owner.id, 'held'))
    owner.group = group
    hold_plan(owner, plan)
    return owner.id
  end
  local flow = lib.flows.new(plan.flow, 'delayed')
  flow.run, flow.group, flow.within = placement.run, group, within
  lib.flows.adjust(lib.flows.outer_pipeline(flow), 'holds', 1)
  if dedupe then lib.keys.take(dedupe, flow.id) end
  if not (owner or mode == 'debounce') then return M.open(flow, plan, aliases) end
  if owner then
    flow.behind, owner.successor = owner.id, flow.id
    lib.flows.mark_changed(owner)
  end
  lib.flows.adjust(flow.run, 'holds', 1)
  for _, id in ipairs(within or {}) do call('ZADD', key('members', id), 0, flow.id) end
  hold_plan(flow, plan)
end
