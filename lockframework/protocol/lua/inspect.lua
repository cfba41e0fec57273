-- Returns the holders and the queue of the lock. Its only write removes expired shared holders.
--
-- KEYS: lock_key, queue_key, deadlines_key, shared_holders_key, fence_key (see parts/common.lua)
-- ARGV: None.
-- Reply: {time_us, mode, holders, queue}
--   time_us  The server time in microseconds.
--   mode     'r', a semaphore's permit limit, or 'x' if the lock is exclusive, foreign or free.
--   holders  {{token, ttl_ms, handle}, ...}. See list_holders.
--   queue    {entry, ticket, entry, ticket, ...}, in queue order.

--#include parts/common
--#include parts/grant
--#include parts/holders
--#include parts/list_holders

load_lock_state()
local mode = has_prefix(lock_value, SHARED_PREFIX) and string.sub(lock_value, #SHARED_PREFIX + 1)
  or EXCLUSIVE_MODE
local queue = redis.call('ZRANGE', queue_key, '0', '-1', 'WITHSCORES')
return {get_time_us(), mode, list_holders(), queue}
