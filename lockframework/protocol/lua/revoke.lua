-- Revokes the leases with the given handles, then grants the lock to the next waiters. A lease that
-- was granted after the handles were read is not affected. Idempotent.
--
-- KEYS: lock_key, queue_key, deadlines_key, shared_holders_key, fence_key (see parts/common.lua)
-- ARGV:
--   1     'now' removes the holders immediately. '' blocks their ids, so that their renewals are
--         rejected and their leases expire.
--   2...  The handles of the leases, from inspect.lua.
-- Reply: The number of revoked leases.
local is_immediate = ARGV[1] == 'now'

--#include parts/common
--#include parts/grant
--#include parts/holders
--#include parts/deadlines
--#include parts/handoff
--#include parts/list_holders

local requested_handles = {}
for index = 2, #ARGV do
  requested_handles[ARGV[index]] = true
end

load_lock_state()
local revoked_count = 0
for _, holder in ipairs(list_holders()) do
  local token, ttl_ms, handle = holder[1], holder[2], holder[3]
  local id = string.match(token, '^(.*):%d+$')
  -- A foreign holder has no id and does not use renew.lua, so it can only be removed immediately.
  if requested_handles[handle] and (is_immediate or id) then
    if is_immediate then
      remove_holder(id)
    else
      block_id(id, math.max(ttl_ms, 0) + 1000) -- Until one second after the lease expires.
    end
    revoked_count = revoked_count + 1
  end
end
grant_to_next_waiters()
return revoked_count
