-- ARGV: a cursor. Gives what scan.lua does.
local PAGE = 500
local members = redis.call("ZRANGEBYLEX", key, ARGV[1] == "0" and "[f" or "(" .. ARGV[1], "(g", "LIMIT", 0, PAGE)
local rows = {}
for _, member in ipairs(members) do
  local expiry = struct.unpack(">I6", string.sub(member, -6))
  if expiry > now then
    rows[#rows + 1] = { field_of(member), "", lifetime(expiry) }
  end
end
return { members[PAGE] or "0", rows }
