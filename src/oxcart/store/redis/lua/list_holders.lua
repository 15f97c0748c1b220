#!lua flags=no-writes
-- ListHolders -> a StoredHolder for each

local holders, leases = {}, call('ZREVRANGE', prefix .. 'leases', 0, PAGE - 1, 'WITHSCORES')
for i = 1, #leases, 2 do
  local id = leases[i]
  local holder = load('holders', id)
  if holder then
    holder.expires_at, holder.jobs = tonumber(leases[i + 1]), call('HLEN', key('held', id))
    holder.info = call('HGET', prefix .. 'infos', id) or ''
    holders[#holders + 1] = holder
  end
end
return pack(holders)
