#!lua
-- Add -> Added. Without the allow-oom flag, a full server refuses it before it starts.

-- Whether its jobs need nothing but a record and a place to wait.
local function is_plain(plan)
  if plan.flow or plan.member_of or plan.run or plan.stage or plan.once then return false end
  for _, jobs in ipairs(plan.jobs) do
    local traits = jobs.traits
    if traits.key or traits.group or traits.after or traits.expires_in or traits.expires_at then
      return false
    end
  end
  return true
end

return once_per_request(function()
  local existing, missing = {}, {}
  for i, plan in ipairs(request.plans) do
    if is_plain(plan) then
      for _, jobs in ipairs(plan.jobs) do
        local traits, due = jobs.traits, due_from(jobs.traits)
        store_records(jobs, due)
        make_due(traits.queue, jobs.ids, traits.priority or 0, nil, due)
      end
    else
      local absent = rare.missing_from(plan)
      if absent then missing[#missing + 1] = { i - 1, absent } end
      for id, owner in pairs(absent and {} or rare.add_plan(plan, {})) do
        existing[#existing + 1] = { id, owner }
      end
    end
  end
  return pack({
    existing = existing, missing = missing, backlog = needs_concluding and rare.conclude(),
    unattended = call('HEXISTS', root, 'attended') == 0,
  })
end)
