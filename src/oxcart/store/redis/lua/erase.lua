#!lua flags=allow-oom
-- One page of Erase. Takes { cursor } and returns the next, which is "0" at the end.

local scan = call('SCAN', request.cursor, 'MATCH', prefix .. '*', 'COUNT', PAGE)
for _, name in ipairs(scan[2]) do call('UNLINK', name) end
return pack(scan[1])
