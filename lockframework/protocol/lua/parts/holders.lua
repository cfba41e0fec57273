-- Loads the lock state, and reads, extends and removes existing leases.
--
-- Requires:
--   common.lua  lock_key, shared_holders_key, SHARED_PREFIX, format_integer, has_prefix,
--               get_time_ms
--   grant.lua   lock_value, update_shared_lock_expiry
-- Defines: remove_holder, load_lock_state, get_holder_fence, get_holder_ttl_ms, set_holder_ttl,
--   extend_lease.

-- Removes the holder `id`. If the lock is exclusive or foreign, deletes lock_key and ignores `id`.
local function remove_holder(id)
  if has_prefix(lock_value, SHARED_PREFIX) then
    redis.call('ZREM', shared_holders_key, id, '#' .. id)
    update_shared_lock_expiry()
  else
    redis.call('DEL', lock_key)
    lock_value = false
  end
end

-- Reads lock_key into lock_value and removes expired shared holders. Every script calls it before
-- the other functions of this part, so that none of them acts on an expired or invalid lease.
local function load_lock_state()
  lock_value = redis.pcall('GET', lock_key)
  if type(lock_value) == 'table' then
    -- GET returned an error, so the key is a foreign lock of another type, such as Redisson's hash.
    lock_value = redis.call('TYPE', lock_key).ok
  elseif has_prefix(lock_value, SHARED_PREFIX) then
    for _, id in ipairs(
      redis.call('ZRANGEBYSCORE', shared_holders_key, '0', format_integer(get_time_ms()))
    ) do
      remove_holder(id)
    end
  end
end

-- Returns the fence of the lease of `id`, or nil or false if `id` is not a holder.
local function get_holder_fence(id)
  if has_prefix(lock_value, id) then
    return tonumber(string.sub(lock_value, #id + 2))
  end
  local negated_fence = has_prefix(lock_value, SHARED_PREFIX)
    and redis.call('ZSCORE', shared_holders_key, '#' .. id)
  return negated_fence and -math.floor(negated_fence)
end

-- Returns the remaining ttl of the holder `id`. Only a shared lock uses `id`.
local function get_holder_ttl_ms(id)
  return has_prefix(lock_value, SHARED_PREFIX)
    and math.floor(redis.call('ZSCORE', shared_holders_key, id)) - get_time_ms()
    or redis.call('PTTL', lock_key)
end

-- Makes the lease of `id` expire in `ttl_ms`. It writes even if the ttl is unchanged, because the
-- client's WAIT needs a write to acknowledge. PEXPIRE comes first because a server at maxmemory
-- accepts it, and Redis applies the memory limit only to the first write of a script.
local function set_holder_ttl(id, ttl_ms)
  redis.call('PEXPIRE', lock_key, format_integer(ttl_ms))
  if has_prefix(lock_value, SHARED_PREFIX) then
    redis.call('ZADD', shared_holders_key, format_integer(get_time_ms() + ttl_ms), id)
    update_shared_lock_expiry()
  end
end

-- Makes the lease of `id` last at least `ttl_ms` from now. Never shortens it.
local function extend_lease(id, ttl_ms)
  set_holder_ttl(id, math.max(get_holder_ttl_ms(id), tonumber(ttl_ms)))
end
