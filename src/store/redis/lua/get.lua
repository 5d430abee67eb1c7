-- ARGV: fields.
local values = redis.call("HMGET", key, unpack(ARGV))
for i = 1, #values do
  values[i] = unexpired_value(values[i])
end
return values
