-- The keys, constants and utility functions of every script.
--
-- The loader replaces each include line with the text of the part, so a part can use the locals of
-- the parts included before it. Every run of a script creates its closures again, which takes about
-- as long as its commands. A script therefore handles its common cases first, and includes the
-- parts that only the other cases need afterwards.
--
-- Scripts also run on Redis 6.0, behind proxies that parse them, and under Lua 5.4:
--   * A command name is a literal, and a key is a name that the loader replaces with KEYS[n].
--   * Every argument of a command is a string, and every number in a reply is an integer. Lua 5.4
--     has a separate float type, which math.floor converts. A score may be a float.
--   * Lua 5.4 has no global `unpack`, and its math.max does not convert strings.
--
-- KEYS:
--   lock_key            String. The token of the exclusive holder, or SHARED_PREFIX .. mode for a
--                       read lock or semaphore. Any other content belongs to a foreign holder,
--                       which is a client of another lock library.
--   queue_key           Sorted set. Queue entry -> ticket, the arrival time in microseconds.
--   deadlines_key       Sorted set. Queue entry or blocked id -> expiry time in milliseconds.
--   shared_holders_key  Sorted set. For each reader or permit holder, id -> expiry time in
--                       milliseconds, and '#' .. id -> negated fence. The negation keeps the fences
--                       out of score ranges that start at 0.
--   fence_key           String. The last fence that was issued.
-- Formats:
--   id     'lf1:<random>:<pid>:<host>', which identifies one acquisition.
--   token  '<id>:<fence>'
--   entry  '<id> <ttl_ms> <mode> <channel>'. The channel is empty if the waiter cannot subscribe.
--   mode   EXCLUSIVE_MODE, READ_MODE, or the permit limit of a semaphore.
--
-- Requires: Nothing.
-- Defines: The five keys, EXCLUSIVE_MODE, READ_MODE, SHARED_PREFIX, QUEUE_TTL_MS, format_integer,
--   has_prefix, get_time_us, get_time_ms.
--#keys lock_key queue_key deadlines_key shared_holders_key fence_key
local EXCLUSIVE_MODE, READ_MODE, SHARED_PREFIX = 'x', 'r', 'lf1:group:'
-- Heartbeats reset this ttl, so a queue expires only if all of its waiters are dead.
local QUEUE_TTL_MS = '60000'

-- Formats `number` in decimal. Lua's default conversion would round a time in microseconds.
local function format_integer(number)
  return string.format('%d', number)
end

-- Returns whether `text` starts with `prefix`. `text` may be nil or false.
local function has_prefix(text, prefix)
  return text and string.sub(text, 1, #prefix) == prefix
end

local cached_time_us

-- Returns the server time in microseconds. It is read once, so it is constant within a script run.
local function get_time_us()
  if not cached_time_us then
    local time_reply = redis.call('TIME')
    cached_time_us = time_reply[1] * 1000000 + time_reply[2]
  end
  return cached_time_us
end

local function get_time_ms()
  return math.floor(get_time_us() / 1000)
end
