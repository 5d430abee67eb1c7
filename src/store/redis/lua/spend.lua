-- GCRA. ARGV: the interval in microseconds, and the burst. Gives the microseconds to wait, or 0.
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call("TIME")
local now = time[1] * 1000000 + time[2]
local rested_at = math.max(tonumber(redis.call("GET", KEYS[1])) or 0, now) + interval
local wait = rested_at - now - burst * interval
if wait > 0 then
  return wait
end
redis.call("SET", KEYS[1], string.format("%.0f", rested_at), "PXAT", string.format("%.0f", rested_at / 1000 + 1))
return 0
