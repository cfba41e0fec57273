-- Reports the holder that blocks a waiter, and expires it if it is an orphaned Java lock.
--
-- Requires:
--   common.lua   lock_key, shared_holders_key, SHARED_PREFIX, has_prefix, get_time_ms
--   grant.lua    lock_value
--   holders.lua  remove_holder, get_holder_ttl_ms
-- Defines: expire_orphaned_java_lock, get_first_expiring_holder.

-- Two common Java lock algorithms can leave lock_key without a ttl. This function recovers as their
-- own clients do. Either value may be in JSON quotes.
--   Timestamp lock (expiry in epoch milliseconds): deletes the key one second after that time.
--   Identifier lock (UUID): sets the ttl of the key to `ttl_ms`.
local function expire_orphaned_java_lock(ttl_ms)
  if not lock_value or has_prefix(lock_value, 'lf1:') or redis.call('PTTL', lock_key) ~= -1 then
    return
  end
  local expires_at_ms = string.match(lock_value, '^"?(%d+)"?$')
  local uuid_pattern = '^"?' .. ('%x'):rep(8) .. ('%-%x%x%x%x'):rep(4) .. ('%x'):rep(8) .. '"?$'
  if expires_at_ms and #expires_at_ms == 13 and get_time_ms() > expires_at_ms + 1000 then
    remove_holder()
  elseif string.find(lock_value, uuid_pattern) then
    redis.call('PEXPIRE', lock_key, ttl_ms)
  end
end

-- Returns two values for the holder whose lease expires first:
--   holder         The id of a shared holder, the token of an exclusive holder, or '' if the lock
--                  is foreign or free.
--   holder_ttl_ms  Its remaining ttl: -1 if lock_key has no expiry, and -2 if the lock is free.
local function get_first_expiring_holder()
  if has_prefix(lock_value, SHARED_PREFIX) then
    local id = redis.call('ZRANGEBYSCORE', shared_holders_key, '0', '+inf', 'LIMIT', '0', '1')[1]
    if id then
      return id, get_holder_ttl_ms(id)
    end
  end
  return has_prefix(lock_value, 'lf1:') and lock_value or '', redis.call('PTTL', lock_key)
end
