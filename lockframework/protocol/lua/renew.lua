-- Extends a lease. The script never creates or shortens one, so a delayed request is harmless.
--
-- KEYS: lock_key, queue_key, deadlines_key, shared_holders_key, fence_key (see parts/common.lua)
-- ARGV:
--   id      The acquisition id.
--   ttl_ms  The minimum time from now until the lease expires.
-- Replies:
--   1   Renewed.
--   0   `id` is not a holder.
--   -1  `id` is a holder, but is blocked.
local id, ttl_ms = ARGV[1], ARGV[2]

--#include parts/common
--#include parts/grant
--#include parts/holders
--#include parts/deadlines

load_lock_state()
if not get_holder_fence(id) then
  return 0
end
if is_id_blocked(id) then
  return -1
end
extend_lease(id, ttl_ms)
return 1
