-- A job as StoredJob.

local function view_of(job)
  return {
    id = job.id, state = job.state, record = job.record,
    extras = next(job.extras) and job.extras or nil,
    started_at = job.state == 'running' and score_of(key('running', job.queue), job.id) or nil,
    ending = has_ended(job.state) and load('endings', job.id) or nil,
  }
end

local function unpack_list(list, first)
  local items = call('LRANGE', list, first, -1)
  for i, packed in ipairs(items) do items[i] = unpack_value(packed) end
  return items
end
