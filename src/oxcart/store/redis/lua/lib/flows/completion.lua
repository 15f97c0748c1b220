-- Ending the flows that have nothing pending, and retiring those that have ended.

local function final_state(flow)
  if flow.stopping then return 'cancelled' end
  if (flow.dead or 0) > 0 then return 'dead' end
  return (flow.cancelled or 0) > 0 and 'cancelled' or 'done'
end

local function add_callback(flow, moment)
  local plan = lib.flows.take_plan(flow.id, moment)
  if plan then lib.plans.add(plan, { flow = lib.flows.outer_pipeline(flow), run = flow.run, source = flow.id }) end
end

local function end_run(run)
  call('SREM', key('unfinished', run.name), run.id)
  local schedule = run.state == 'done' and load('schedules', run.name)
  if schedule then
    schedule.last_success = now
    save('schedules', run.name, schedule)
  end
end

local function end_flow(flow)
  flow.state, flow.finished_at = final_state(flow), now
  if flow.kind == 'run' then return end_run(flow) end
  if flow.awaited then lib.steps.end_waits(flow.id, lib.waits.flow_ending(flow)) end
  local predecessor, successor = lib.flows.load(flow.behind), lib.flows.load(flow.successor)
  if flow.key then lib.keys.free(flow.key, flow.id, flow.state == 'done' and lib.flows.result(flow.id), flow.behind) end
  flow.behind, flow.successor = nil, nil
  if predecessor then
    predecessor.successor = successor and successor.id
    lib.flows.mark_changed(predecessor)
  end
  if successor then
    successor.behind = predecessor and predecessor.id
    lib.flows.mark_changed(successor)
    lib.new_flows.open_held(successor)
  end
  if flow.kind == 'batch' and not flow.stopping then
    add_callback(flow, 'complete')
    if flow.state == 'done' then add_callback(flow, 'success') end
  end
  lib.flows.adjust(lib.flows.outer_pipeline(flow), 'holds', -1)
end

function M.review(flow, written)
  local ended = (flow.done or 0) + (flow.dead or 0) + (flow.cancelled or 0)
  if flow.state == 'running' and (flow.total or 0) + (flow.holds or 0) == ended then end_flow(flow) end
  written[flow.id] = flow
  if lib.flows.is_unfinished(flow) or flow.pinned or (flow.buried or 0) > 0 or (flow.readers or 0) > 0 then return end
  local retired = prefix .. 'retired'
  call('ZADD', retired, 'NX', now + (flow.keep or KEEP_FLOW), flow.id)
  if call('ZCARD', retired) > MAX_FLOWS then lib.flows.remove(call('ZRANGE', retired, 0, 0)[1]) end
end
