-- Reads the epoch record, and replaces it if it has the expected value. Idempotent.
-- KEYS: The epoch key.
-- ARGV: Nothing, or the expected record ('' for none) and its replacement.
-- Reply: {seconds, microseconds, record, interpreter id}. The record is '' if there is none.
local record = redis.call('GET', KEYS[1]) or ''
if record == ARGV[1] then
  redis.call('DEL', KEYS[1]) -- A server at maxmemory checks only the first write of a script.
  redis.call('SET', KEYS[1], ARGV[2])
  record = ARGV[2]
end
local time = redis.call('TIME')
-- Before Redis 7, the randomized address of a table tells a process from a copy of its script cache.
local is_redis_6 = _VERSION == 'Lua 5.1' and not redis.REDIS_VERSION_NUM
return {time[1], time[2], record, is_redis_6 and redis.sha1hex(tostring(string)) or ''}
