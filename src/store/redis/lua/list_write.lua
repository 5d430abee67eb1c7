-- ARGV: as for write.lua. The only guard is "restore".
for i = 4, #ARGV, 3 do
  local field, expiry = ARGV[i], math.min(now + ARGV[i + 1], NEVER)
  local old = redis.call("ZRANGEBYLEX", key, "[f" .. field, end_of("f" .. field), "LIMIT", 0, 1)[1]
  local old_expiry = old and string.sub(old, -6)
  if not (ARGV[1] == "restore" and old and struct.unpack(">I6", old_expiry) > now) then
    if old then
      redis.call("ZREM", key, old, "e" .. old_expiry .. field)
    end
    if expiry > now then
      local packed = struct.pack(">I6", expiry)
      redis.call("ZADD", key, 0, "f" .. field .. packed, 0, "e" .. packed .. field)
    end
  end
end
-- More are removed than were added, so a list holds little but its unexpired entries.
trim(#ARGV)
local latest = redis.call("ZREVRANGEBYLEX", key, "(f", "[e", "LIMIT", 0, 1)[1]
if latest then
  keep_until((struct.unpack(">I6", latest, 2)))
end
return 1
