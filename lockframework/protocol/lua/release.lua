-- Releases a lease or cancels a wait, then grants the lock to the next waiters. Idempotent.
--
-- KEYS: lock_key, queue_key, deadlines_key, shared_holders_key, fence_key (see parts/common.lua)
-- ARGV: A plain release passes only `id`. Each other argument is '' if it does not apply.
--   id           The acquisition id.
--   entry        The queue entry to remove, if the acquisition may be in the queue.
--   block_ms     How long to block `id`, if one of its requests may still be in flight.
--   min_hold_ms  The rest of hold_at_least. The lease expires after this time instead of now.
-- Reply: 1 if `id` was a holder, otherwise 0.
local id, entry, block_ms, min_hold_ms = ARGV[1], ARGV[2] or '', ARGV[3] or '', ARGV[4] or ''

-- Fast path: a plain release by the exclusive holder, with an empty queue.
local token = #ARGV == 1 and redis.pcall('GET', lock_key)
local is_exclusive_holder = type(token) == 'string' and string.sub(token, 1, #id) == id
local is_released = is_exclusive_holder and redis.call('DEL', lock_key)
if is_released and redis.call('EXISTS', queue_key) == 0 then
  return 1
end

--#include parts/common
--#include parts/grant
--#include parts/deadlines
--#include parts/handoff

-- Fast path: the same release, with waiters. The lock is free, so its state need not be loaded.
if is_released then
  grant_to_next_waiters()
  return 1
end

--#include parts/holders

load_lock_state()
local fence = get_holder_fence(id)
if entry ~= '' then
  dequeue_entry(entry)
end
if fence and min_hold_ms ~= '' then
  set_holder_ttl(id, min_hold_ms)
elseif fence then
  remove_holder(id)
end
if block_ms ~= '' then
  block_id(id, tonumber(block_ms))
end
grant_to_next_waiters()
return fence and 1 or 0
