-- What is stored for each kind of bulk call: the jobs that are gathered for it, and its hold.

function M.of(task, group, has_slot)
  return group and task .. (has_slot and ' 1 ' or ' 0 ') .. group or task
end

function M.is_ordered(queue, group)
  return group and group ~= '' and lib.queues.limits(queue).group_concurrency == 1
end

-- Returns the entry, which may be empty, and its name.
function M.entry(queue, kind)
  local name = '#gathered ' .. queue .. ' ' .. kind
  return lib.keys.entry(name) or {}, name
end

-- Holds the calls that the job could join. Returns the hold's end, which all its jobs share.
function M.hold(job, time)
  local entry, name = M.entry(job.queue, M.of(job.record[TASK], job.metadata.group, job.metadata.started))
  if (entry.held_until or 0) <= now and now < time then
    entry.held_until, entry.expires = time, math.max(entry.expires or 0, time)
    lib.keys.save_entry(name, entry)
  end
  return math.max(entry.held_until or 0, now)
end
