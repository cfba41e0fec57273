"""Imitates a jump of a server's clock, without changing the clock of the machine."""

from contextlib import ExitStack

from tests.support import Proxy
from tests.support.resp_proxy import RespProxy
from tests.support.service_profiles import ServiceProfile

# The offset is in database 1, so that FLUSHDB keeps it. Each script adds it to the reply to TIME,
# and subtracts it from absolute expiry times.
_SCRIPT_PRELUDE = """
redis.call('SELECT', 1)
local clock_offset = tonumber(redis.call('GET', 'clock-offset') or 0)
redis.call('SELECT', 0)
local function wrap_call(call)
  return function(command, ...)
    if command == 'TIME' then
      local time = call('TIME')
      return {string.format('%d', time[1] + clock_offset), time[2]}
    elseif command == 'PEXPIREAT' then
      local key, expiry_ms = ...
      return call(command, key, string.format('%d', expiry_ms - clock_offset * 1000))
    end
    return call(command, ...)
  end
end
local redis = setmetatable(
  {call = wrap_call(redis.call), pcall = wrap_call(redis.pcall)}, {__index = redis}
)
"""
_SHIFT_SCRIPT = """
for _, key in ipairs(redis.call('KEYS', '*')) do
  local ttl_ms = redis.call('PTTL', key)
  if ttl_ms >= 0 then redis.call('PEXPIRE', key, ttl_ms - ARGV[1] * 1000) end
end
redis.call('SELECT', 1)
return redis.call('INCRBY', 'clock-offset', ARGV[1])
"""


class ShiftedClock:
    """A context manager that runs proxies through which `server` has an adjustable clock.

    Attributes:
        redis: The `RedisSettings` keywords that connect through the proxies.
    """

    def __init__(self, server):
        self._server = server
        self._offset = 0

    def __enter__(self):
        profile = ServiceProfile(script_prelude=_SCRIPT_PRELUDE)
        with ExitStack() as exit_stack:
            resp_proxy = exit_stack.enter_context(RespProxy(self._server.port, profile))
            self._proxy = exit_stack.enter_context(Proxy(resp_proxy.port))
            self._exit_stack = exit_stack.pop_all()
        self.redis = self._server.redis | {"port": self._proxy.port}
        return self

    def __exit__(self, *exc_info):
        self._exit_stack.close()

    def shift_clock(self, seconds):
        """Add whole `seconds` to the clock. Keys keep their absolute expiry times."""
        self._offset = self._server.admin.eval(_SHIFT_SCRIPT, 0, seconds)

    def restart_server(self):
        """Restart the server with no data and the same clock."""
        self._proxy.refuse_connections()
        self._server.restart()
        self.shift_clock(self._offset)
        self._proxy.accept_connections()
