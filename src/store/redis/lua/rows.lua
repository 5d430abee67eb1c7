-- A row is a field of the hash. Its value starts with six bytes: when it expires, in milliseconds on Redis's clock.
local NEVER = 2 ^ 48 - 1
local key = KEYS[1]
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

---@param stored string|false
---@return number
local function expiry_of(stored)
  return stored and struct.unpack(">I6", stored) or 0
end

---@param stored string|false
---@return string|false
local function live_value(stored)
  return expiry_of(stored) > now and string.sub(stored, 7)
end

--- Deletes the expired rows among field, value pairs, and gives the fields and values of the others.
---@param rows string[]
---@return string[], string[]
local function trim(rows)
  local fields, values = {}, {}
  for i = 1, #rows, 2 do
    local value = live_value(rows[i + 1])
    if value then
      fields[#fields + 1], values[#values + 1] = rows[i], value
    else
      redis.call("HDEL", key, rows[i])
    end
  end
  return fields, values
end
