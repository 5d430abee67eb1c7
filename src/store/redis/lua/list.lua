-- A list is a sorted set in the order of its members' bytes. Each entry is two members: "f", field, expiry to read it
-- by, and "e", expiry, field to expire it by.

--- Removes up to `limit` expired entries, and says whether that was all of them.
---@param limit number
---@return boolean
local function trim(limit)
  local expired = redis.call("ZRANGEBYLEX", key, "[e", "(e" .. struct.pack(">I6", now + 1), "LIMIT", 0, limit)
  for _, member in ipairs(expired) do
    redis.call("ZREM", key, member, "f" .. string.sub(member, 8) .. string.sub(member, 2, 7))
  end
  return #expired < limit
end

--- Above every member that starts with `prefix`, and below all later ones.
---@param prefix string
---@return string
local function end_of(prefix)
  return "(" .. prefix .. string.rep("\255", 40)
end

---@param member string
---@return string
local function field_of(member)
  return string.sub(member, 2, -7)
end
