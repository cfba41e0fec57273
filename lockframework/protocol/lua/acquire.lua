-- Acquires the lock, or adds the caller to its queue. Idempotent: if `id` is already a holder, the
-- script extends its lease and returns the same fence.
--
-- KEYS: lock_key, queue_key, deadlines_key, shared_holders_key, fence_key (see parts/common.lua)
-- ARGV:
--   min_fence  The highest fence that the client has seen, or '0'. Every later fence is higher.
--   id         The acquisition id.
--   ttl_ms     The ttl of the lease.
--   mode       'x' (exclusive), 'r' (read), or the permit limit of a semaphore.
--   entry      Optional. The queue entry to add if the lock is busy. Without it, nothing is queued.
--   ticket     Passed with `entry`. '0' joins the end of the queue. The ticket from an earlier
--              reply restores the caller's position.
-- Replies:
--   fence (positive)                 Granted. The lease lasts at least `ttl_ms` from now, or the
--                                    ttl in `entry` if it was granted from the queue.
--   {ticket, holder, holder_ttl_ms}  Busy. `ticket` is the server time in microseconds. For the
--                                    other two, see get_first_expiring_holder.
--   0                                `id` is blocked.
--   -limit (negative)                The lock is held as a semaphore whose limit is not `mode`.
local min_fence, id, ttl_ms, mode = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local entry, ticket = ARGV[5], ARGV[6]

--#include parts/common
--#include parts/grant

-- A fence is at least the server time, so `min_fence` matters only if the clock has gone back. The
-- counter is raised even if the lock is busy, because a later hand-off has no `min_fence`.
if tonumber(min_fence) >= get_time_us()
  and tonumber(min_fence) > (tonumber(redis.call('GET', fence_key)) or 0) then
  redis.call('SET', fence_key, min_fence)
end

-- Fast path: there is no holder, no waiter and no blocked id.
if redis.call('EXISTS', lock_key, queue_key, deadlines_key) == 0 then
  return grant_lease(id, ttl_ms, mode)
end

--#include parts/deadlines

if is_id_blocked(id) then
  return 0
end

local function enqueue_entry(entry_ticket)
  redis.call('ZADD', queue_key, 'NX', entry_ticket, entry)
  redis.call('PEXPIRE', queue_key, QUEUE_TTL_MS)
end

-- Fast path: a new waiter queues behind another exclusive lockframework holder. In that state there
-- is no expired holder to remove, and no waiter can be granted the lock.
local token = ticket == '0' and redis.pcall('GET', lock_key)
if type(token) == 'string' and string.find(token, '^lf1:%x+:') and not has_prefix(token, id) then
  enqueue_entry(format_integer(get_time_us()))
  return {get_time_us(), token, redis.call('PTTL', lock_key)}
end

--#include parts/holders
--#include parts/handoff
--#include parts/blocking_holder

load_lock_state()
local fence = get_holder_fence(id)
if fence then
  extend_lease(id, ttl_ms)
  return fence
end

local current_limit = has_prefix(lock_value, SHARED_PREFIX)
  and tonumber(string.sub(lock_value, #SHARED_PREFIX + 1))
if current_limit and tonumber(mode) and current_limit ~= tonumber(mode) then
  return -current_limit
end

if entry and ticket ~= '0' then
  enqueue_entry(ticket)
  -- The ticket may be older than WAITER_TIMEOUT_MS, so it does not show that the waiter is alive.
  record_heartbeats({entry}, WAITER_TIMEOUT_MS)
end
expire_orphaned_java_lock(ttl_ms)
grant_to_next_waiters(id)

-- The caller was either granted the lock from the queue, or may acquire it if the queue is empty.
fence = get_holder_fence(id)
  or can_grant_mode(mode) and redis.call('EXISTS', queue_key) == 0 and grant_lease(id, ttl_ms, mode)
if fence then
  return fence
end

if ticket == '0' then
  enqueue_entry(format_integer(get_time_us()))
end
return {get_time_us(), get_first_expiring_holder()}
