-- A row is a field of the hash. Its value starts with its expiry.

---@param stored string|false
---@return number
local function expiry_of(stored)
  return stored and struct.unpack(">I6", stored) or 0
end

---@param stored string|false
---@return string|false
local function unexpired_value(stored)
  return expiry_of(stored) > now and string.sub(stored, 7)
end

--- Deletes the expired rows among field, value pairs, and gives the field, value and lifetime of each of the others.
---@param rows string[]
---@return table[]
local function trim(rows)
  local unexpired = {}
  for i = 1, #rows, 2 do
    local value = unexpired_value(rows[i + 1])
    if value then
      unexpired[#unexpired + 1] = { rows[i], value, lifetime(expiry_of(rows[i + 1])) }
    else
      redis.call("HDEL", key, rows[i])
    end
  end
  return unexpired
end
