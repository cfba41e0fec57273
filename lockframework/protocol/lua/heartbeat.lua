-- Records a heartbeat for the waiters of one process, and grants the lock to the next waiters if it
-- is available. The grant is needed because no script runs when a lease expires or a foreign client
-- releases the lock. The script never creates a queue entry, so a delayed request is harmless.
--
-- KEYS: lock_key, queue_key, deadlines_key, shared_holders_key, fence_key (see parts/common.lua)
-- ARGV: The queue entries of the waiters, at least one.
-- Reply: {holder, holder_ttl_ms, index...}
--   holder, holder_ttl_ms  See get_first_expiring_holder.
--   index                  The 1-based index in ARGV of each entry that is no longer in the queue.

--#include parts/common
--#include parts/grant
--#include parts/holders
--#include parts/deadlines
--#include parts/handoff
--#include parts/blocking_holder

local _, ttl_ms = parse_entry(ARGV[1])
redis.call('PEXPIRE', queue_key, QUEUE_TTL_MS)
record_heartbeats(ARGV, WAITER_TIMEOUT_MS)
load_lock_state()
expire_orphaned_java_lock(ttl_ms)
grant_to_next_waiters()

local reply = {get_first_expiring_holder()}
for index, entry in ipairs(ARGV) do
  if not redis.call('ZSCORE', queue_key, entry) then
    redis.call('ZREM', deadlines_key, entry)
    reply[#reply + 1] = index
  end
end
return reply
