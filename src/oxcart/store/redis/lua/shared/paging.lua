-- Pages of a zset that stay in step while members come and go. A cursor is "SCORE MEMBER".

-- How many members sort before the cursor's, and how many before or at it.
local function ranks_around(zset, cursor)
  local score, member = cursor:match('^(%-?%d+) (.*)$')
  if not score then return 0, 0 end
  local low, high = call('ZCOUNT', zset, '-inf', '(' .. score), call('ZCOUNT', zset, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if call('ZRANGE', zset, middle, middle)[1] < member then low = middle + 1 else high = middle end
  end
  return low, low + (score_of(zset, member) == tonumber(score) and 1 or 0)
end

-- Returns the members, and the next page's cursor if there is one.
local function page_of(zset, cursor, limit, backwards)
  local size, first = call('ZCARD', zset), 0
  limit = math.min(limit or 100, PAGE)
  if cursor then
    local before, through = ranks_around(zset, cursor)
    first = backwards and size - before or through
  end
  local members = call(backwards and 'ZREVRANGE' or 'ZRANGE', zset, first, first + limit - 1)
  local last = members[#members]
  return members, first + limit < size and string.format('%d %s', score_of(zset, last), last) or nil
end
