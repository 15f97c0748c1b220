-- Taking jobs from a queue's groups in turn. The jobs that need no slot take part as group ''.
--
-- Anything may offer a group a turn. Its limits are checked here, when the turn comes.

-- How many of the group's jobs its hold and rate let start, and if none, when they will.
local function group_allowance(queue, group, wanted, any_resting)
  local rested_at = any_resting and score_of(key('resting', queue), group)
  if rested_at and rested_at > now then return 0, rested_at end
  local rate = limits_of(queue).group_rate
  if not rate then return wanted end
  local room, again = rate_allowance(queue .. ' ' .. group, rate)
  return math.min(room, wanted), again
end

local function log_group_starts(queue, group, number_of_starts)
  local rate = limits_of(queue).group_rate
  if rate then log_starts(queue .. ' ' .. group, rate, number_of_starts) end
end

local function rest_group(queue, group, time)
  call('ZADD', key('resting', queue), 'GT', time, group)
  notify_at(queue, time)
end

-- Returns when the next group will have rested.
local function recall_rested(queue)
  local resting = key('resting', queue)
  local groups = due_in(resting, PAGE)
  call_with('ZREM', resting, groups)
  for _, group in ipairs(groups) do
    if call('EXISTS', line_of(queue, group)) == 1 then offer_turn(queue, group) end
  end
  return lowest_score(resting)
end

-- Returns the group's next ids, and whether it should have another turn.
local function take_turn(queue, group, share, slots_used, any_resting)
  if group == '' then return pop_lowest(key('ready', queue), share) end
  local free = (limits_of(queue).group_concurrency or math.huge) - slots_used
  if free <= 0 then return {}, false end
  local allowed, again = group_allowance(queue, group, math.min(share, free), any_resting)
  if again then
    rest_group(queue, group, again)
    return {}, false
  end
  if free == 1 then
    local first = call('ZPOPMIN', line_of(queue, group))[1]
    log_group_starts(queue, group, first and 1 or 0)
    return { first }, false
  end
  local ids, more = pop_lowest(line_of(queue, group), allowed)
  log_group_starts(queue, group, #ids)
  return ids, more and #ids < free
end

-- Returns the ids, whether more are ready, and the set of those that took a slot just now.
local function pop_in_turns(queue, limit, any_resting)
  local turns, ready, slots = key('turns', queue), key('ready', queue), key('slots', queue)
  if call('EXISTS', ready) == 1 then call('ZADD', turns, 'NX', next_numbers(1), '') end
  local taken, grouped, fresh, turns_taken = {}, {}, {}, 0
  while #taken < limit and turns_taken < 2 * PAGE do
    local groups = pop_lowest(turns, limit - #taken)
    if #groups == 0 then break end
    local share, used = math.floor((limit - #taken) / #groups), values_of(slots, groups)
    local waiting, new_slots = {}, {}
    for i, group in ipairs(groups) do
      local slots_used = tonumber(used[i]) or 0
      local ids, more = take_turn(queue, group, share, slots_used, any_resting)
      if more then waiting[#waiting + 1] = group end
      for _, id in ipairs(ids) do
        taken[#taken + 1] = id
        if group ~= '' then grouped[#grouped + 1], fresh[id] = id, true end
      end
      if group ~= '' and #ids > 0 then
        new_slots[#new_slots + 1] = group
        new_slots[#new_slots + 1] = slots_used + #ids
      end
    end
    call_with('HSET', slots, new_slots)
    if #waiting > 0 then add_scored(turns, waiting, next_numbers(#waiting), 1) end
    turns_taken = turns_taken + #groups
  end
  call_with('ZREM', key('grouped', queue), grouped)
  return taken, call('EXISTS', turns) == 1, fresh
end
