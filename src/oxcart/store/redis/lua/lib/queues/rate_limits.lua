-- Reserving and granting amounts of a shared limit. contract/rate_limits.py has the rules.
-- A rate is { limit, per }, and an entry of a log is { time, amount }.

local function last_time(log)
  return #log > 0 and log[#log][1] or 0
end

function M.load(name)
  local state = (lib.keys.entry('#limit ' .. name) or {}).limit or {}
  return {
    planned = state.planned or {}, used = state.used or {},
    shift = state.shift or 0, held_until = state.held_until or 0, first_ticket = state.first_ticket or 0,
  }
end

-- Returns when the state expires.
function M.save(name, rate, state)
  local last = math.max(now, state.held_until, last_time(state.planned) + state.shift)
  lib.keys.save_entry('#limit ' .. name, { expires = last + rate[2], limit = state })
  return last + rate[2]
end

local function when_it_fits(log, rate, amount, earliest)
  local excess = amount - rate[1]
  for _, entry in ipairs(log) do excess = excess + entry[2] end
  for _, entry in ipairs(log) do
    if excess <= 0 then break end
    excess, earliest = excess - entry[2], math.max(earliest, entry[1] + rate[2])
  end
  return earliest
end

-- Amounts that share a bucket count from the later time, so the limit is never exceeded.
local function append(log, rate, amount, time)
  time = math.max(time, last_time(log))
  while #log > 0 and log[1][1] + rate[2] <= time do table.remove(log, 1) end
  local width = math.max(math.floor(rate[2] / LIMIT_BUCKETS), 1)
  if #log > 0 and math.floor(last_time(log) / width) == math.floor(time / width) then
    amount = amount + table.remove(log)[2]
  end
  log[#log + 1] = { time, amount }
end

function M.hold_until(state, time)
  state.shift = state.shift + math.max(time - math.max(now, state.held_until), 0)
  state.held_until = math.max(state.held_until, time)
end

function M.abandoned_at(state, rate)
  local grace = math.max(math.floor(rate[2] / 10), LIMIT_GRACE)
  return math.max(last_time(state.used), state.held_until) + rate[2] + grace
end

-- A ticket past the end of the line is from a state that has expired.
function M.is_valid(state, ticket)
  return math.max(state.first_ticket, 1) <= ticket and ticket <= last_time(state.planned)
end

local function reserve(state, rate, amount)
  local earliest = math.max(math.max(now, state.held_until) - state.shift, last_time(state.planned))
  local ticket = when_it_fits(state.planned, rate, amount, earliest)
  append(state.planned, rate, amount, ticket)
  return ticket
end

-- Returns the ticket, or a new one if it is missing or void.
function M.turn_of(state, rate, amount, ticket)
  local is_valid, last = M.is_valid(state, ticket), last_time(state.planned)
  local is_due = is_valid and ticket + state.shift <= now
  if not is_due and M.abandoned_at(state, rate) <= now and now < last + state.shift then
    -- The tickets' clock jumps past them all, which tells them apart from new ones.
    state.planned, state.first_ticket, state.shift = {}, last + 1, now - last - 1
  elseif is_valid then
    return ticket
  end
  return reserve(state, rate, amount)
end

-- Returns how long until the ticket is due, or 0 if the amount is granted.
function M.present(state, rate, amount, ticket)
  local due = math.max(ticket + state.shift, state.held_until, now)
  if due > now then return due - now end
  due = when_it_fits(state.used, rate, amount, now)
  if due == now then append(state.used, rate, amount, now) else M.hold_until(state, due) end
  return due - now
end
