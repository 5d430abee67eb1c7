-- ARGV: the groups, the lowest place, the place to stay below or nothing, and a limit for each group.
-- Gives the total and the fields, or nothing if there are more expired entries to remove first.
local groups, from, before, limit = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
if not trim(500) then
  return false
end
local total, fields = 0, {}
for i = 1, #groups do
  local group = "f" .. string.sub(groups, i, i)
  local lowest = "[" .. group .. from
  local count = redis.call("ZLEXCOUNT", key, lowest, end_of(group))
  if count > 0 then
    local highest = before == "" and end_of(group) or "(" .. group .. before
    for _, member in ipairs(redis.call("ZREVRANGEBYLEX", key, highest, lowest, "LIMIT", 0, limit)) do
      fields[#fields + 1] = field_of(member)
    end
  end
  total = total + count
end
return { total, fields }
