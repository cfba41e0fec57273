-- The hand-off: grants the lock to the waiters at the head of the queue, and notifies them.
--
-- Requires:
--   common.lua     queue_key, deadlines_key, shared_holders_key, READ_MODE, SHARED_PREFIX,
--                  format_integer, has_prefix, get_time_us
--   grant.lua      lock_value, grant_lease
--   deadlines.lua  has_recent_heartbeat
-- Defines: WAITER_TIMEOUT_MS, parse_entry, can_grant_mode, dequeue_entry, is_sharded_channel,
--   is_waiter_alive, grant_to_next_waiters.

-- How long a waiter counts as alive after its ticket was issued, or after its last heartbeat.
local WAITER_TIMEOUT_MS = 3500

-- Returns the id, ttl_ms, mode and channel of a queue entry.
local function parse_entry(entry)
  return string.match(entry, '^(%S+) (%d+) (%S+) (.*)')
end

-- Returns whether a new lease in `mode` is compatible with the current holders.
local function can_grant_mode(mode)
  if not lock_value then
    return true
  end
  -- shared_holders_key has two members per holder.
  return lock_value == SHARED_PREFIX .. mode
    and (mode == READ_MODE or redis.call('ZCARD', shared_holders_key) < 2 * tonumber(mode))
end

local function dequeue_entry(entry)
  redis.call('ZREM', queue_key, entry)
  redis.call('ZREM', deadlines_key, entry)
end

-- Returns whether `channel` needs sharded pub/sub, as in a Cluster. Only a Cluster's channels have
-- a slot tag: '...{tag}c:<16 hex digits>'.
local function is_sharded_channel(channel)
  return string.sub(channel, -19, -19) == '}'
end

-- Returns false if the waiter has timed out (it is suspended or partitioned), or if its channel has
-- no subscriber (it was killed). If an ACL denies PUBSUB, only the timeout applies.
local function is_waiter_alive(entry, ticket, channel)
  if get_time_us() - ticket > 1000 * WAITER_TIMEOUT_MS and not has_recent_heartbeat(entry) then
    return false
  end
  return channel == '' or redis.pcall(
    'PUBSUB', is_sharded_channel(channel) and 'SHARDNUMSUB' or 'NUMSUB', channel
  )[2] ~= 0
end

-- Grants the lock in queue order until a live waiter conflicts with the holders. Dead waiters are
-- removed from the queue. `caller_id` is the id of the caller, if this is an acquire request.
-- That waiter needs no liveness check and no notification, because it receives the script's reply.
local function grant_to_next_waiters(caller_id)
  while not lock_value or has_prefix(lock_value, SHARED_PREFIX) do
    local queue_head = redis.call('ZRANGE', queue_key, '0', '0', 'WITHSCORES')
    local entry, ticket = queue_head[1], queue_head[2]
    if not entry then
      return
    end
    local id, ttl_ms, mode, channel = parse_entry(entry)
    local is_eligible = id == caller_id or is_waiter_alive(entry, ticket, channel)
    if is_eligible and not can_grant_mode(mode) then
      return
    end
    dequeue_entry(entry)
    if is_eligible then
      local fence = grant_lease(id, ttl_ms, mode)
      if id ~= caller_id and channel ~= '' then
        -- If the notification is denied or lost, the waiter's next heartbeat detects the grant.
        local token = id .. ':' .. format_integer(fence)
        if is_sharded_channel(channel) then
          redis.pcall('SPUBLISH', channel, token)
        else
          redis.pcall('PUBLISH', channel, token)
        end
      end
    end
  end
end
