-- Lists the holders, for inspection and revocation.
--
-- Requires:
--   common.lua   lock_key, shared_holders_key, SHARED_PREFIX, format_integer, has_prefix
--   grant.lua    lock_value
--   holders.lua  get_holder_fence, get_holder_ttl_ms
-- Defines: list_holders.

-- Returns {token, ttl_ms, handle} for each holder. The token of a foreign holder is ''. The handle
-- is a SHA-1 digest, which identifies a lease without revealing its token.
local function list_holders()
  local holders = {}
  if has_prefix(lock_value, SHARED_PREFIX) then
    for index, id in ipairs(redis.call('ZRANGEBYSCORE', shared_holders_key, '0', '+inf')) do
      local token = id .. ':' .. format_integer(get_holder_fence(id))
      holders[index] = {token, get_holder_ttl_ms(id), redis.sha1hex(token)}
    end
  elseif lock_value then
    -- Redisson stores the identity of its holder as a field name of a hash.
    local identity = lock_value == 'hash' and table.concat(redis.pcall('HKEYS', lock_key))
      or lock_value
    holders[1] = {
      has_prefix(lock_value, 'lf1:') and lock_value or '',
      get_holder_ttl_ms(),
      redis.sha1hex(identity)
    }
  end
  return holders
end
