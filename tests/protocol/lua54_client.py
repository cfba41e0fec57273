"""Runs scripts in a Lua 5.4 interpreter, and sends their commands to a real server."""

import hashlib

from lupa import lua54
from redis import Redis, ResponseError

# Returns a function that runs a script as a server with Lua 5.4 does. It is stricter than such a
# server: a float in a reply, an argument that is not a string and any unknown global are errors.
_SANDBOX_SOURCE = b"""
local send_command, sha1hex = ...

local function call_protected(...)
  for index = 1, select('#', ...) do
    assert(type((select(index, ...))) == 'string', 'argument ' .. index .. ' is not a string')
  end
  return send_command(...)
end

local function call_unprotected(...)
  local reply = call_protected(...)
  return type(reply) == 'table' and reply.err and error(reply.err) or reply
end

local function reject_global(_, name)
  error('unknown global ' .. name)
end

return function(source, keys, arguments)
  local globals = setmetatable({
    KEYS = keys, ARGV = arguments,
    redis = {call = call_unprotected, pcall = call_protected, sha1hex = sha1hex},
    ipairs = ipairs, math = math, string = string, table = table, tonumber = tonumber, type = type,
  }, {__index = reject_global, __newindex = reject_global})
  return assert(load(source, 'script', 't', globals))()
end
"""


class Lua54Client(Redis):
    """A client that runs EVAL locally. Unlike a server's scripts, these runs are not atomic."""

    def __init__(self, **options):
        super().__init__(protocol=2, **options)
        self._lua = lua54.LuaRuntime(encoding=None)
        self._run_script = self._lua.execute(
            _SANDBOX_SOURCE,
            self._send_command,
            lambda text: hashlib.sha1(text).hexdigest().encode(),
        )

    def execute_command(self, command, *args, **options):
        if command not in ("EVAL", b"EVAL"):
            return super().execute_command(command, *args, **options)
        source, key_count, *values = map(self.get_encoder().encode, args)
        keys, arguments = values[: int(key_count)], values[int(key_count) :]
        return _decode_reply(
            self._run_script(source, self._lua.table(*keys), self._lua.table(*arguments))
        )

    def _send_command(self, command, *args):
        """Return the reply as `redis.pcall` does."""
        try:
            # redis-py has no response callback for a command name of type bytes.
            reply = super().execute_command(command, *args)
        except ResponseError as error:
            return self._lua.table_from({b"err": str(error).encode()})
        if command == b"TYPE":
            return self._lua.table_from({b"ok": reply})
        if command == b"ZSCORE" and reply:
            reply = _format_as_float(reply)
        elif b"WITHSCORES" in args:
            reply[1::2] = map(_format_as_float, reply[1::2])
        if isinstance(reply, list):
            return self._lua.table(*reply)
        return False if reply is None else reply


def _format_as_float(score):
    """Return `score` in a notation that Lua 5.4 converts to a float, not to an integer."""
    return b"%.16e" % float(score)


def _decode_reply(value):
    if lua54.lua_type(value) == "table":
        return [_decode_reply(value[index]) for index in range(1, len(value) + 1)]
    assert not isinstance(value, float), f"the reply contains the float {value}"
    return None if value is False else value
