-- Every script on rows starts with this. An expiry is six bytes: milliseconds since 1970, on Redis's clock.
local NEVER = 2 ^ 48 - 1
local key = KEYS[1]
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

--- Makes the key last until `expiry`.
---@param expiry number
local function keep_until(expiry)
  if expiry < NEVER then
    redis.call("PEXPIREAT", key, string.format("%.0f", expiry))
  else
    redis.call("PERSIST", key)
  end
end

--- The milliseconds that are left until `expiry`, or -1 for ever.
---@param expiry number
---@return number
local function lifetime(expiry)
  return expiry < NEVER and expiry - now or -1
end
