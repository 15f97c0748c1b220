-- A flow's record and counts. Flows are cached, and `cascades.conclude` writes the changed ones.
-- Its fields are those of FlowEntry, in contract/bookkeeping.py.

local flow_cache, changed_flows, changed_runs, is_changed = {}, {}, {}, {}

function M.load(id)
  if id and flow_cache[id] == nil then flow_cache[id] = load('flows', id) or false end
  return id and flow_cache[id] or nil
end

-- Caches the flows of many jobs with one command.
function M.preload(all_metadata)
  local ids = {}
  for i = 1, #all_metadata do
    local id = all_metadata[i] and all_metadata[i].flow
    if id and flow_cache[id] == nil then ids[#ids + 1], flow_cache[id] = id, false end
  end
  for i, packed in ipairs(values_of(prefix .. 'flows', ids)) do
    flow_cache[ids[i]] = packed and unpack_value(packed)
  end
end

function M.mark_changed(flow)
  if is_changed[flow.id] then return end
  needs_concluding, is_changed[flow.id] = true, true
  table.insert(flow.kind == 'run' and changed_runs or changed_flows, flow)
end

function M.adjust(id, field, amount)
  local flow = M.load(id)
  if not flow then return end
  flow[field] = (flow[field] or 0) + amount
  M.mark_changed(flow)
end

function M.new(given, state)
  local flow = {
    id = given.id, kind = given.kind, name = given.name, steps = given.steps, key = given.key,
    keep = given.keep, tags = given.tags, created_at = now, state = state,
  }
  flow_cache[flow.id] = flow
  M.mark_changed(flow)
  if flow.kind ~= 'run' then call('ZADD', prefix .. 'recent', now, flow.id) end
  return flow
end

function M.result(id)
  return call('HGET', prefix .. 'results', id) or 'null'
end

function M.is_unfinished(flow)
  return flow.state == 'running' or flow.state == 'delayed'
end

-- Calls `apply` for each flow that counts a job: its own, the pipelines around that, and its schedule's
-- run. `member` is the job's metadata or placement.
function M.each(member, apply, ...)
  local flow, run = M.load(member.flow), M.load(member.run)
  if flow then apply(flow, ...) end
  if flow and flow.within then
    for _, id in ipairs(flow.within) do
      if M.load(id) then apply(M.load(id), ...) end
    end
  end
  if run then apply(run, ...) end
end

-- Returns whether any flow that counts the job has been cancelled.
function M.is_stopping(member)
  if not (member.flow or member.run) then return false end
  local stopping = false
  M.each(member, function(flow) stopping = stopping or flow.stopping end)
  return stopping
end

function M.outer_pipeline(flow)
  return flow.within and flow.within[1]
end

function M.add_members(flow, ids)
  M.adjust(flow.id, 'total', #ids)
  add_scored(key('members', flow.id), ids, 0)
end

-- Cuts at REMARK_BYTES, and not inside a character.
local function shorten(text)
  if #text <= REMARK_BYTES then return text end
  return (text:sub(1, REMARK_BYTES + 1):gsub('[^\128-\191][\128-\191]*$', ''))
end

-- Removes the job's oldest entry, and returns whether it had one.
local function remove_from_trail(flow, id)
  for i, entry in ipairs(flow.trail) do
    if entry[1] == id then
      table.remove(flow.trail, i)
      return true
    end
  end
  return false
end

function M.count_final_result(flow, id, metadata, how, reason)
  local state = how.state
  M.adjust(flow.id, state, 1)
  if state == 'dead' then
    M.adjust(flow.id, 'buried', 1)
  else
    call('ZREM', key('members', flow.id), id)
  end
  flow.trail = flow.trail or {}
  local has_room = #flow.trail < (state == 'done' and TRAIL_LIMIT / 2 or TRAIL_LIMIT)
  if has_room or metadata.failures and remove_from_trail(flow, id) then
    local task = how.task or (load('jobs', id) or {})[TASK] or LOST_TASK
    table.insert(flow.trail, { id, task, state, how.started_at, now, metadata.failures or 0, shorten(reason) })
  end
end

function M.remove(id)
  flow_cache[id] = false
  call('HDEL', prefix .. 'flows', id)
  call('HDEL', prefix .. 'results', id)
  call('UNLINK', key('steps', id))
  call('HDEL', prefix .. 'plans', id .. ' complete', id .. ' success')
  call('ZREM', prefix .. 'recent', id)
  call('ZREM', prefix .. 'retired', id)
end

-- Returns the flow's plan for that moment and deletes it, so that the plan is added at most once.
function M.take_plan(id, moment)
  local plan = load('plans', id .. ' ' .. moment)
  if plan then call('HDEL', prefix .. 'plans', id .. ' ' .. moment) end
  return plan
end

function M.discard_stage(plan)
  if plan.stage then lib.timers.set('stage', plan.stage, now) end
end

-- Makes a held flow a running one, and returns the plan that it kept aside.
function M.end_hold(flow)
  flow.state = 'running'
  lib.timers.clear('flow', flow.id)
  M.adjust(flow.run, 'holds', -1)
  for _, id in ipairs(flow.within or {}) do call('ZREM', key('members', id), flow.id) end
  return M.take_plan(flow.id, 'held')
end

function M.cancel(flow)
  flow.stopping = true
  M.mark_changed(flow)
  if flow.state == 'running' then return lib.cascades.add({ kind = 'cancel', flow = flow.id }) end
  M.discard_stage(M.end_hold(flow))
end

-- Runs go last, since the end of another flow may add callbacks to them.
function M.write_changed()
  local written, items, next_flow, next_run = {}, {}, 1, 1
  while true do
    local flow = changed_flows[next_flow] or changed_runs[next_run]
    if not flow then break end
    if changed_flows[next_flow] then next_flow = next_flow + 1 else next_run = next_run + 1 end
    is_changed[flow.id] = nil
    if flow_cache[flow.id] then lib.completion.review(flow, written) end
  end
  changed_flows, changed_runs = {}, {}
  for id, flow in pairs(written) do
    if flow_cache[id] then
      items[#items + 1] = id
      items[#items + 1] = pack(flow)
    end
  end
  call_with('HSET', prefix .. 'flows', items)
end
