#!lua flags=allow-oom
-- SaveSchedules -> whether it was applied

return once_per_request(function()
  if request.manifest and call('HGET', root, 'ruler') ~= request.manifest then return pack(false) end
  for _, schedule in ipairs(request.save or {}) do
    local old = load('schedules', schedule.name)
    if old then
      schedule.paused, schedule.last_tick, schedule.last_success = old.paused, old.last_tick, old.last_success
      if old.definition == schedule.definition then schedule.next = old.next end
    end
    save_schedule(schedule)
  end
  for _, name in ipairs(request.delete or {}) do
    call('HDEL', prefix .. 'schedules', name)
    call('ZREM', prefix .. 'names', name)
    call('ZREM', prefix .. 'ticks', name)
    trim_history(name, 0)
  end
  if request.complete and request.manifest then call('HSET', root, 'applied', request.manifest) end
  conclude()
  return pack(true)
end)
