-- ARGV: a cursor.
local page = redis.call("HSCAN", key, ARGV[1], "COUNT", 500)
return { page[1], trim(page[2]) }
