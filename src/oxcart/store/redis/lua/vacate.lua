#!lua flags=allow-oom
-- Vacate -> the next page's cursor, or ''

if not is_marked() then return pack('') end
local scan = call('SCAN', request.cursor or '0', 'MATCH', prefix .. '*', 'COUNT', PAGE)
local sessions = key('session', '')
for _, name in ipairs(scan[2]) do
  -- A session stays, so that a resend of a moved job's request is still known for what it is.
  if name ~= root and name:sub(1, #sessions) ~= sessions then call('UNLINK', name) end
end
if scan[1] ~= '0' then return pack(scan[1]) end
call('DEL', root)
call('HSET', root, 'format', FORMAT)
return pack('')
