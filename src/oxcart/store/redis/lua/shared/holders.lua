-- Holders' leases. Private field of a holder: excused.

local leases = prefix .. 'leases'

local function evict(holder)
  holder.evicted = true
  save('holders', holder.id, holder)
  call('HDEL', prefix .. 'floors', holder.id)
  call('ZADD', leases, 'LT', now, holder.id)
end

-- After a silence that may have been an outage, holders get a lease in which to come back.
local function note_pulse()
  local silence = now - (tonumber(call('HGET', root, 'pulse')) or now)
  call('HSET', root, 'pulse', now)
  if silence < 100 then return end
  for _, id in ipairs(call('ZRANGE', leases, 0, PAGE - 1)) do
    local holder = load('holders', id)
    if holder and not (holder.evicted or holder.excused) and 2 * silence > holder.lease then
      holder.excused = true
      save('holders', id, holder)
      call('ZADD', leases, 'GT', now + holder.lease, id)
    end
  end
end
