"""Validates and builds the write commands that templates and transactions share."""

import math
from importlib.resources import files
from typing import Any

from redis.crc import key_slot

from lockframework.protocol.keys import KeyLayout
from lockframework.util.durations import Duration, encode_milliseconds, parse_duration

Command = tuple[Any, ...]

MAX_TTL_YEARS = 1000
_FENCED_SCRIPT = files(__package__).joinpath("fenced.lua").read_bytes()


def build_set_command(key: bytes, data: bytes, ttl: Duration | None) -> Command:
    """Return a SET. A `ttl` of None or `math.inf` means no expiry."""
    if ttl is None or not (ttl_ms := _encode_expiry(_parse_expiry(ttl, "ttl"))):
        return "SET", key, data
    return "SET", key, data, b"PX", ttl_ms


def build_increment_command(key: bytes, delta: float) -> Command:
    """Return an INCRBY or INCRBYFLOAT, according to the type of `delta`."""
    if isinstance(delta, bool) or not isinstance(delta, int | float):
        raise TypeError(f"delta must be an int or a float, not {type(delta).__name__}")
    return "INCRBY" if isinstance(delta, int) else "INCRBYFLOAT", key, delta


def build_expire_command(key: bytes, ttl: Duration) -> Command:
    """Return a PEXPIRE, or a PERSIST for `math.inf`."""
    ttl_ms = _encode_expiry(_parse_expiry(ttl, "ttl"))
    return ("PEXPIRE", key, ttl_ms) if ttl_ms else ("PERSIST", key)


class FencedCommandBuilder:
    """Builds the calls of `fenced.lua`.

    The highest fence of a key is stored in a second key, so that the value keeps its format. That
    key outlives the value, or a stale writer could restore a deleted or expired value.
    """

    def __init__(self, prefix: str, retention: Duration, is_cluster: bool) -> None:
        self._key_layout = KeyLayout(prefix, is_cluster)
        self._tagged_key_layout = KeyLayout(prefix, True)
        self._retention = _parse_expiry(retention, "fence_retention")

    def build_command(
        self, key: bytes, fence: int, data: bytes | None, ttl: Duration | None, is_sharded: bool
    ) -> Command:
        """Return a fenced write of `data`, or a fenced read if `data` is None.

        `is_sharded` tells whether the server is known to reject keys of different slots.
        """
        if type(fence) is not int:
            raise TypeError(f"fence must be an int such as lease.fence, not {type(fence).__name__}")
        if fence < 0:
            raise ValueError(f"fence must not be negative, but is {fence}")
        value_ttl = math.inf if ttl is None else _parse_expiry(ttl, "ttl")
        fence_ttl = self._retention + (0 if value_ttl == math.inf else value_ttl)
        max_fence_key = self._key_layout.get_max_fence_key(key)
        # An untagged key in the right slot is kept, because a client that has not yet received
        # CROSSSLOT uses it too.
        if is_sharded and key_slot(max_fence_key) != key_slot(key):
            max_fence_key = self._tagged_key_layout.get_max_fence_key(key)
        keys = key, max_fence_key
        arguments: tuple[bytes, ...] = b"%d" % fence, _encode_expiry(fence_ttl)
        if data is not None:
            arguments += data, _encode_expiry(value_ttl)
        # The script is short, and EVAL, unlike EVALSHA, works on a node that has not cached it.
        return "EVAL", _FENCED_SCRIPT, len(keys), *keys, *arguments


def _parse_expiry(duration: Duration, parameter_name: str) -> float:
    seconds = parse_duration(duration, parameter_name)
    if seconds == 0 or MAX_TTL_YEARS * 365 * 24 * 3600 < seconds < math.inf:
        raise ValueError(
            f"{parameter_name} must be above zero and at most {MAX_TTL_YEARS} years, or math.inf "
            f"for no expiry, not {seconds:g} s"
        )
    return seconds


def _encode_expiry(seconds: float) -> bytes:
    return b"" if seconds == math.inf else encode_milliseconds(seconds)
