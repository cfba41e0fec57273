-- Creates leases and issues their fences.
--
-- Requires:
--   common.lua  lock_key, shared_holders_key, fence_key, EXCLUSIVE_MODE, SHARED_PREFIX,
--               format_integer, get_time_us, get_time_ms
-- Defines: lock_value, issue_fence, update_shared_lock_expiry, grant_lease.

-- The cached content of lock_key, or nil or false if the lock is free. A script must call
-- load_lock_state before it uses this variable, unless it has established that the lock is free.
local lock_value

-- Stores max(last fence + 1, server time in microseconds), and returns it as a number and as a
-- string. Using the time keeps fences increasing even if fence_key is lost.
local function issue_fence()
  local fence = math.max((tonumber(redis.call('GET', fence_key)) or 0) + 1, get_time_us())
  local fence_text = format_integer(fence)
  redis.call('SET', fence_key, fence_text)
  return fence, fence_text
end

-- Makes lock_key and shared_holders_key expire with the shared holder that expires last. Deletes
-- lock_key if there is no shared holder.
local function update_shared_lock_expiry()
  local latest_expiry_ms = redis.call('ZRANGE', shared_holders_key, '-1', '-1', 'WITHSCORES')[2]
  if latest_expiry_ms then
    redis.call('PEXPIREAT', lock_key, format_integer(latest_expiry_ms))
    redis.call('PEXPIREAT', shared_holders_key, format_integer(latest_expiry_ms))
  else
    redis.call('DEL', lock_key)
    lock_value = false
  end
end

-- Makes `id` a holder for `ttl_ms` and returns its fence. The lock must be available in `mode`.
local function grant_lease(id, ttl_ms, mode)
  local fence, fence_text = issue_fence()
  if mode == EXCLUSIVE_MODE then
    lock_value = id .. ':' .. fence_text
    redis.call('SET', lock_key, lock_value, 'PX', ttl_ms)
    return fence
  end
  if not lock_value then
    lock_value = SHARED_PREFIX .. mode
    redis.call('DEL', shared_holders_key) -- Leases from before lock_key was removed are invalid.
  end
  -- This write is unconditional, because the last holder may have expired during this script run.
  redis.call('SET', lock_key, lock_value, 'PX', ttl_ms)
  redis.call('ZADD', shared_holders_key,
    format_integer(get_time_ms() + ttl_ms), id,
    '-' .. fence_text, '#' .. id)
  update_shared_lock_expiry()
  return fence
end
