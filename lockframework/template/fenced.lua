-- Reads or writes a value, unless a higher fence has accessed it. Each request sends this text.
-- KEYS: 1 is the value, and 2 is the highest fence that has accessed it.
-- ARGV: fence, max_fence_ttl_ms, and for a write also value, value_ttl_ms. '' means no expiry.
-- Reply: {highest fence, value read or nil}. A highest fence above `fence` means a rejection.
local fence, max_fence_ttl_ms, value, value_ttl_ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

-- Fences are compared as decimal strings, because Lua rounds numbers above 2^53.
local max_fence = redis.call('GET', KEYS[2])
if max_fence and (#max_fence > #fence or (#max_fence == #fence and max_fence > fence)) then
  return {max_fence, false}
end

-- The ttl of the highest fence is never shortened.
local remaining_ms = redis.call('PTTL', KEYS[2])
if remaining_ms == -1 or max_fence_ttl_ms == '' then
  redis.call('SET', KEYS[2], fence)
elseif remaining_ms > tonumber(max_fence_ttl_ms) then
  redis.call('SET', KEYS[2], fence, 'KEEPTTL')
else
  redis.call('SET', KEYS[2], fence, 'PX', max_fence_ttl_ms)
end

if not value then
  return {fence, redis.call('GET', KEYS[1])}
elseif value_ttl_ms == '' then
  redis.call('SET', KEYS[1], value)
else
  redis.call('SET', KEYS[1], value, 'PX', value_ttl_ms)
end
return {fence, false}
