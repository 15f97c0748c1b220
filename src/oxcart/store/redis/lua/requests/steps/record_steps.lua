#!lua flags=allow-oom
-- RecordSteps -> StepsRecorded

local reply, ids = { refused = {}, steps = {}, circular = {}, missing = {} }, {}
for i, write in ipairs(request.writes) do ids[i] = write.id end
local tokens = values_of(key('held', request.consumer), ids)
local steps_of, encode = key('steps', ''), lib.step_format.encode

-- Most writes are a function's first result, which takes one command. If this is one, returns its bytes.
local function store_first_result(write)
  local step = write.step
  if step.state ~= 'done' or write.counters or write.error then return end
  if (step.finished_at or now) >= now then step.finished_at = now end
  if call('HSETNX', steps_of .. write.id, step.name, encode(step)) == 1 then return #(step.value or '') + #step.name end
end

local grown, added_bytes = {}, {}
for i, write in ipairs(request.writes) do
  local id = write.id
  if (write.step.started_at or 0) > now then write.step.started_at = now end
  if tonumber(tokens[i]) ~= write.token then
    reply.refused[#reply.refused + 1] = id
  else
    local bytes = store_first_result(write) or lib.step_writes.record(reply, i - 1, write)
    if bytes then
      if not added_bytes[id] then grown[#grown + 1] = id end
      added_bytes[id] = (added_bytes[id] or 0) + bytes
    end
  end
end

-- This comes last, since adding a child may change the metadata of any of the jobs.
local items = {}
for i, packed in ipairs(values_of(prefix .. 'extras', grown)) do
  local metadata = packed and unpack_value(packed) or { step_bytes = 0 }
  metadata.step_bytes = (metadata.step_bytes or 0) + added_bytes[grown[i]]
  items[2 * i - 1], items[2 * i] = grown[i], pack(metadata)
end
call_with('HSET', prefix .. 'extras', items)
if needs_concluding then lib.cascades.conclude() end
return pack(reply)
