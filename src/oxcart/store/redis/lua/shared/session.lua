-- Makes a resent request harmless, even if its jobs have come and gone since.
-- ARGV[3] is the session, which has one request outstanding, and ARGV[4] the request's number.

local SESSION_LIFE = '900000'

local function once_per_request(apply, even_if_frozen)
  local session, number = key('session', ARGV[3]), tonumber(ARGV[4])
  local last, reply = unpack_value(call('GET', session) or '\0')
  if number < last then
    return redis.error_reply('STALE the session has made a later request')
  end
  if number > last then
    local refusal = not even_if_frozen and refusal_if_frozen()
    if refusal then return refusal end
    reply = apply()
  end
  -- A replay writes too: WAIT only waits for what its own connection has written.
  call('SET', session, pack(number, reply), 'PX', SESSION_LIFE)
  return reply
end
