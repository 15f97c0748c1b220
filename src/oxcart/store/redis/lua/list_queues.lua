#!lua flags=no-writes
-- ListQueues -> a StoredQueue for each

local function oldest_due(zset, oldest)
  local from = '-inf'
  while true do
    local head = call('ZRANGEBYSCORE', zset, from, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if not head[1] then return oldest end
    local record = load('jobs', head[1])
    local due = record and math.max(due_of(job_from(head[1], record, 'ready')), record[ENQUEUED_AT])
    oldest = due and math.min(oldest or due, due) or oldest
    from = (math.floor(head[2] / BAND) + 1) * BAND
  end
end

local queues, names = {}, queue_names()
for i, name in ipairs(names) do
  local queue = settings_of(name)
  queue.counts = {}
  for _, state in ipairs({ 'delayed', 'blocked', 'ready', 'running', 'done', 'dead', 'cancelled' }) do
    queue.counts[state] = call('ZCARD', key(state, name))
  end
  queue.counts.ready = queue.counts.ready + call('ZCARD', key('grouped', name))
  if queue.counts.ready > 0 then
    queue.oldest_ready_at = oldest_due(key('grouped', name), oldest_due(key('ready', name)))
  end
  queues[i] = queue
end
return pack(queues)
