#!lua flags=allow-oom
-- Acquire -> Acquired

return lib.session.once(function()
  local state, rate, amount = lib.rate_limits.load(request.name), request.rate, request.amount
  local left_under = request.caller and '#tickets ' .. request.name .. ' ' .. request.caller
  local left, tickets = (left_under and lib.keys.entry(left_under) or {}).tickets or {}, {}
  for _, ticket in ipairs(left) do
    if lib.rate_limits.is_valid(state, ticket) then tickets[#tickets + 1] = ticket end
  end
  local ticket = lib.rate_limits.turn_of(state, rate, amount, request.ticket or table.remove(tickets, 1) or 0)
  local wait = lib.rate_limits.present(state, rate, amount, ticket)
  local expires = lib.rate_limits.save(request.name, rate, state)
  if request.patience and request.patience < wait then
    tickets[#tickets + 1] = ticket
    table.sort(tickets)
  end
  if #tickets + #left > 0 then lib.keys.save_entry(left_under, { expires = expires, tickets = tickets }) end
  local recheck = math.min(wait, math.max(lib.rate_limits.abandoned_at(state, rate) - now, 1))
  return pack({ now = now, ticket = ticket, wait = wait, recheck = recheck })
end)
