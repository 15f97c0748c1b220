#!lua flags=allow-oom
-- Held -> Holding

local floor = tonumber(call('HGET', prefix .. 'floors', request.holder))
if floor and (request.floor or 0) > floor then
  call('HSET', prefix .. 'floors', request.holder, request.floor)
end

local scan = call('HSCAN', key('held', request.holder), request.cursor or '0', 'COUNT', PAGE / 2)
local reply = { now = now, numbers = {}, started_at = {}, cursor = scan[1] ~= '0' and scan[1] or nil }
local ids, records, extras = {}, {}, {}
for i = 1, #scan[2] / 2 do
  local id = scan[2][2 * i - 1]
  local record, packed = unpack_value(held_record(id)), call('HGET', prefix .. 'extras', id)
  record[ARGS] = ''
  ids[i], records[i], reply.numbers[i] = id, pack(record), tonumber(scan[2][2 * i])
  reply.started_at[i] = score_of(key('running', record[QUEUE]), id) or now
  if packed then
    extras[#extras + 1] = pack(id)
    extras[#extras + 1] = packed
  end
end
if #ids == 0 then return pack(reply) end
return with_claims(reply, ids, records, extras)
