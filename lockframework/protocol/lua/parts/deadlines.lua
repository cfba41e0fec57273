-- Records waiter heartbeats and blocked ids in deadlines_key. Each score is an expiry time in
-- server milliseconds.
--   Queue entry as member:    The waiter's last heartbeat is valid until that time.
--   Acquisition id as member: Acquire and renew requests for the id are rejected until that time,
--                             so that a delayed request cannot create or extend a lease.
--
-- Requires:
--   common.lua  deadlines_key, format_integer, get_time_ms
-- Defines: has_recent_heartbeat and is_id_blocked, which are has_active_deadline;
--   record_heartbeats, which is set_deadlines; block_id.

-- Returns whether `member` has an expiry time in the future.
local function has_active_deadline(member)
  return tonumber(redis.call('ZSCORE', deadlines_key, member) or 0) > get_time_ms()
end

-- Sets the expiry time of each of `members` to `ttl_ms` from now, and removes expired members.
-- Never shortens the ttl of the key.
local function set_deadlines(members, ttl_ms)
  local zadd_arguments, expires_at_ms = {}, format_integer(get_time_ms() + ttl_ms)
  for index, member in ipairs(members) do
    zadd_arguments[2 * index - 1], zadd_arguments[2 * index] = expires_at_ms, member
  end
  redis.call('ZREMRANGEBYSCORE', deadlines_key, '0', format_integer(get_time_ms()))
  redis.call('ZADD', deadlines_key, (table.unpack or unpack)(zadd_arguments))
  local key_ttl_ms = math.max(redis.call('PTTL', deadlines_key), ttl_ms)
  redis.call('PEXPIRE', deadlines_key, format_integer(key_ttl_ms))
end

-- Blocks `id` for at least `ttl_ms` from now. Never shortens a block.
local function block_id(id, ttl_ms)
  if tonumber(redis.call('ZSCORE', deadlines_key, id) or 0) < get_time_ms() + ttl_ms then
    set_deadlines({id}, ttl_ms)
  end
end

-- These names distinguish the two kinds of member without creating more closures per script run.
local has_recent_heartbeat, is_id_blocked = has_active_deadline, has_active_deadline
local record_heartbeats = set_deadlines
