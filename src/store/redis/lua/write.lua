-- ARGV: a guard's kind, field and value; then for each row its field, lifetime (0 removes it) and value.
-- The kind "restore" guards each row by itself: it is written if it is absent.
local guard, guarded_field, guarded_value = ARGV[1], ARGV[2], ARGV[3]
local FEW_ROWS = 16

--- The latest expiry of any row, or the first one found that is after `enough`.
---@param enough number
---@return number
local function latest_expiry(enough)
  local cursor, latest = "0", 0
  repeat
    local page = redis.call("HSCAN", key, cursor, "COUNT", 20)
    cursor = page[1]
    for i = 2, #page[2], 2 do
      latest = math.max(latest, expiry_of(page[2][i]))
    end
  until cursor == "0" or latest > enough
  return latest
end

if guard == "empty" then
  if latest_expiry(now) > now then
    return 0
  end
elseif guard == "absent" or guard == "equal" then
  if unexpired_value(redis.call("HGET", key, guarded_field)) ~= (guard == "equal" and guarded_value) then
    return 0
  end
end

local key_expiry = redis.call("PEXPIRETIME", key)
key_expiry = key_expiry == -1 and NEVER or math.max(key_expiry, 0)
local longest, lost_longest = key_expiry, false
for i = 4, #ARGV, 3 do
  local field, expiry = ARGV[i], math.min(now + ARGV[i + 1], NEVER)
  if guard ~= "restore" or not unexpired_value(redis.call("HGET", key, field)) then
    if expiry >= longest then
      longest = expiry
    elseif expiry_of(redis.call("HGET", key, field)) == longest then
      lost_longest = true
    end
    if expiry > now then
      redis.call("HSET", key, field, struct.pack(">I6", expiry) .. ARGV[i + 2])
    else
      redis.call("HDEL", key, field)
    end
  end
end

local rows = redis.call("HLEN", key)
-- A large key that will expire anyway is not worth searching.
if lost_longest and (longest == NEVER or rows <= 1000) then
  longest = latest_expiry(longest - 1)
end
keep_until(longest)
-- Looking at four rows for each one written keeps the expired ones near a quarter of a busy key.
if rows > FEW_ROWS then
  trim(redis.call("HRANDFIELD", key, math.min(4 * (#ARGV - 3) / 3, 1000), "WITHVALUES"))
end
return 1
