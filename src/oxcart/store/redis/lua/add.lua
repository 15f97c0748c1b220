#!lua
-- Add -> Added. Without the allow-oom flag, a full server refuses it before it starts.
--#include session
--#include conclude

local function missing_from(plan)
  if plan.once and key_entry(plan.once.name) then return nil end
  if is_stage_missing(plan) then return plan.stage end
  local own
  for _, jobs in ipairs(plan.jobs) do
    for _, parent in ipairs(jobs.traits.after or {}) do
      if not own then
        own = {}
        for _, id in ipairs(ids_of(plan)) do own[id] = true end
      end
      if not own[parent] and call('HEXISTS', prefix .. 'jobs', parent) == 0 then return parent end
    end
  end
end

return once_per_request(function()
  local existing, missing = {}, {}
  for i, plan in ipairs(request.plans) do
    local absent = missing_from(plan)
    if absent then
      missing[#missing + 1] = { i - 1, absent }
    else
      for id, owner in pairs(add_plan(plan, {})) do existing[#existing + 1] = { id, owner } end
    end
  end
  local unattended = call('HEXISTS', root, 'attended') == 0
  return pack({ existing = existing, missing = missing, backlog = conclude(), unattended = unattended })
end)
