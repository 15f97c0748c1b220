#!lua flags=allow-oom
-- Leave -> whether the holder is forgotten

local id = request.holder
local holder = load('holders', id)
if holder then evict(holder) end
if call('EXISTS', key('held', id)) == 1 then return pack(false) end
call('HDEL', prefix .. 'holders', id)
call('HDEL', prefix .. 'infos', id)
call('ZREM', leases, id)
return pack(true)
