#!lua flags=no-writes
-- GetSteps -> StepPage

local lists, bytes, cursor = {}, 0, request.cursor or '0'
for i, id in ipairs(request.ids) do
  local steps = {}
  repeat
    local scan = call('HSCAN', key('steps', id), cursor, 'COUNT', 16)
    cursor = scan[1]
    for j = 2, #scan[2], 2 do
      local packed = pack(lib.step_format.decode(scan[2][j - 1], scan[2][j]))
      steps[#steps + 1], bytes = packed, bytes + #packed
    end
  until cursor == '0' or bytes > REPLY_BYTES
  lists[i] = lib.packing.array(steps)
  if bytes > REPLY_BYTES then break end
end
return lib.packing.map({ pack('steps'), lib.packing.array(lists), pack('cursor'), pack(cursor == '0' and '' or cursor) })
