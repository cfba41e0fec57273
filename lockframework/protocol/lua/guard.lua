-- Wraps a lock script, so that its leases survive on a server with a volatile-* eviction policy.
-- Such a server evicts only keys that have a ttl, so each holder is also recorded in two keys that
-- have none. The wrapper restores an evicted lock from its records, runs the script, and then
-- updates the records.
--
-- Only a holder's own request records it. A hand-off does not, because the waiter may run the
-- unguarded scripts, which would never remove the record. A waiter therefore repeats its acquire
-- request before it relies on a hand-off.
--
-- A server that is over maxmemory rejects a script only if its first write can allocate memory.
-- The wrapper always starts with DEL or ZREM, so it never causes a rejection.
--
-- KEYS: The five keys of parts/common.lua, then two that all locks of an internal prefix share:
--   holders_key   Sorted set. Record -> 52-bit hash of its lock key, which indexes records by lock.
--   expiries_key  Sorted set. Record -> expiry time of its lease in milliseconds. Also
--                 '!' .. id -> end of the block of a revoked holder, to restore deadlines_key.
-- ARGV and reply: Those of the script.
-- Formats:
--   record  '<token> <mode> <lock key>'
-- The loader replaces these names:
--   SCRIPT_BODY            The text of the script.
--   REQUEST_ID             The element of ARGV that is the caller's acquisition id, or nil.
--   CAN_REMOVE_ANY_HOLDER  Whether the script can remove live holders other than the caller.
--#keys lock_key queue_key deadlines_key shared_holders_key fence_key holders_key expiries_key

-- This function precedes every other local, so that the script cannot depend on the wrapper.
local function run_script()
SCRIPT_BODY
end

--#include parts/common

-- A request adds at most one record, so any limit above 1 makes a backlog shrink.
local SWEEP_LIMIT = '16'
-- 13 hexadecimal digits are 52 bits, which a score represents exactly.
local lock_hash = format_integer(tonumber('0x' .. string.sub(redis.sha1hex(lock_key), 1, 13)))

local function remove_record(record)
  redis.call('ZREM', holders_key, record)
  redis.call('ZREM', expiries_key, record)
end

-- Returns the content of lock_key: false if it is missing, and '' if it is not a string.
local function read_lock_value()
  local lock_value = redis.pcall('GET', lock_key)
  return type(lock_value) == 'table' and '' or lock_value
end

-- Returns the record that describes the lease of `id`, or nil or false if `id` is not a holder.
local function build_record(id, lock_value)
  if has_prefix(lock_value, SHARED_PREFIX) then
    local negated_fence = redis.call('ZSCORE', shared_holders_key, '#' .. id)
    local mode = string.sub(lock_value, #SHARED_PREFIX + 1)
    return negated_fence
      and id .. ':' .. format_integer(-negated_fence) .. ' ' .. mode .. ' ' .. lock_key
  end
  return has_prefix(lock_value, id .. ':')
    and lock_value .. ' ' .. EXCLUSIVE_MODE .. ' ' .. lock_key
end

-- Returns {record, id, fence, lock_value} for each record of this lock. `lock_value` is the content
-- of lock_key while that lease holds the lock.
local function list_recorded_leases()
  local leases = {}
  for _, record in ipairs(redis.call('ZRANGEBYSCORE', holders_key, lock_hash, lock_hash)) do
    local id, fence, mode, recorded_key = string.match(record, '^(%S+):(%d+) (%S+) (.*)')
    if recorded_key == lock_key then -- Another lock key may have the same hash.
      local lock_value = mode == EXCLUSIVE_MODE and id .. ':' .. fence or SHARED_PREFIX .. mode
      leases[#leases + 1] = {record = record, id = id, fence = fence, lock_value = lock_value}
    end
  end
  return leases
end

-- Writes the unexpired recorded leases back to lock_key and shared_holders_key. Takes and returns
-- the content of lock_key.
local function restore_lock(lock_value)
  local live_leases, newest_lease = {}, nil
  for _, lease in ipairs(list_recorded_leases()) do
    lease.expires_at_ms = tonumber(redis.call('ZSCORE', expiries_key, lease.record) or 0)
    if lease.expires_at_ms > get_time_ms() then
      live_leases[#live_leases + 1] = lease
      if not newest_lease or tonumber(lease.fence) > tonumber(newest_lease.fence) then
        newest_lease = lease
      end
    end
  end
  -- Records conflict only if an unguarded script has ended the older lease.
  if not newest_lease or (lock_value and lock_value ~= newest_lease.lock_value) then
    return lock_value
  end

  lock_value = newest_lease.lock_value
  local ttl_ms = newest_lease.expires_at_ms - get_time_ms()
  redis.call('DEL', lock_key) -- A server that is over maxmemory accepts this as the first write.
  redis.call('SET', lock_key, lock_value, 'PX', format_integer(ttl_ms))
  if has_prefix(lock_value, SHARED_PREFIX) then
    -- If shared_holders_key has survived, its members are kept, because some may have no record.
    for _, lease in ipairs(live_leases) do
      if lease.lock_value == lock_value then
        redis.call('ZADD', shared_holders_key, 'NX',
          format_integer(lease.expires_at_ms), lease.id,
          '-' .. lease.fence, '#' .. lease.id)
      end
    end
    local latest_expiry_ms = redis.call('ZRANGE', shared_holders_key, '-1', '-1', 'WITHSCORES')[2]
    redis.call('PEXPIREAT', lock_key, format_integer(latest_expiry_ms))
    redis.call('PEXPIREAT', shared_holders_key, format_integer(latest_expiry_ms))
  end
  return lock_value
end

-- Returns the expiry time in milliseconds of the holder `id`.
local function read_expiry_ms(id, lock_value)
  if has_prefix(lock_value, SHARED_PREFIX) then
    return redis.call('ZSCORE', shared_holders_key, id)
  end
  -- Before Redis 7.2, PTTL decreases during a script run. The time is read again after it, so that
  -- the record cannot expire before the key.
  local ttl_ms = redis.call('PTTL', lock_key)
  cached_time_us = nil
  return get_time_ms() + ttl_ms
end

-- Before the script: sweep expired records of any lock, and restore this lock if it was evicted.
for _, record in ipairs(redis.call(
  'ZRANGEBYSCORE', expiries_key, '-inf', format_integer(get_time_ms()), 'LIMIT', '0', SWEEP_LIMIT
)) do
  remove_record(record)
end
local lock_value = read_lock_value()
if not lock_value
  or has_prefix(lock_value, SHARED_PREFIX) and redis.call('EXISTS', shared_holders_key) == 0 then
  lock_value = restore_lock(lock_value)
end
local id = REQUEST_ID
local previous_record = id and build_record(id, lock_value)
local blocked_until_ms = previous_record and redis.call('ZSCORE', expiries_key, '!' .. id)
if blocked_until_ms and not redis.call('ZSCORE', deadlines_key, id) then
  redis.call('ZREM', deadlines_key, id) -- This is an acceptable first write over maxmemory.
  redis.call('ZADD', deadlines_key, blocked_until_ms, id)
  local ttl_ms = math.max(redis.call('PTTL', deadlines_key), blocked_until_ms - get_time_ms(), 1)
  redis.call('PEXPIRE', deadlines_key, format_integer(ttl_ms))
end

local reply = run_script()

-- After the script: remove the caller's record, and each record whose lease has ended. Only a
-- shared lock has many records, so it is scanned only if the script can remove other holders.
lock_value = read_lock_value()
if previous_record then
  remove_record(previous_record)
end
if CAN_REMOVE_ANY_HOLDER or not has_prefix(lock_value, SHARED_PREFIX) then
  for _, lease in ipairs(list_recorded_leases()) do
    if lease.record ~= build_record(lease.id, lock_value) then
      remove_record(lease.record)
    elseif CAN_REMOVE_ANY_HOLDER then
      local deadline_ms = redis.call('ZSCORE', deadlines_key, lease.id)
      if deadline_ms then
        redis.call('ZADD', expiries_key, deadline_ms, '!' .. lease.id)
      end
    end
  end
end

-- Record the caller if it is a holder. The script's grant or the removal above was the first write.
local record = id and build_record(id, lock_value)
if record then
  redis.call('ZADD', expiries_key, format_integer(read_expiry_ms(id, lock_value)), record)
  redis.call('ZADD', holders_key, lock_hash, record)
end
return reply
