"""The only definition of a lock's options.

To add an option, declare it in `LockArguments`, give it a default in `DEFAULT_ARGUMENTS`, and
validate it in `LockOptions`. Both services, `@locked` and the pytest plugin then accept it.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

from lockframework.protocol.modes import encode_mode, get_lock_kind
from lockframework.util import timing
from lockframework.util.clock import subtract_clock_drift
from lockframework.util.durations import Duration, encode_milliseconds, parse_duration

MIN_TTL = 0.01
MAX_TTL = 365 * 24 * 3600.0


class LockArguments(TypedDict, total=False):
    """The options of every call that acquires a lock.

    A duration is a number of seconds or a timedelta. None selects the value that is configured
    for the lock's name.

    Attributes:
        wait: How long to wait for the lock, or for Redis. `math.inf` means no timeout.
        ttl: How long a crashed holder blocks others, from 10 ms to 365 days. The lease is renewed
            after a third of it.
        renew: If False, the lease is not renewed, and expires after `ttl`.
        max_hold: The lease expires this long after the grant, even if its holder is running.
        hold_at_least: The lock stays taken this long after the grant, even if it is released.
    """

    wait: Duration | None
    ttl: Duration | None
    renew: bool
    max_hold: Duration | None
    hold_at_least: Duration


class AcquireArguments(LockArguments, total=False):
    """The options of the calls that can acquire any kind of lock. The default is exclusive.

    Attributes:
        shared: If True, acquire a read lock.
        limit: If not None, acquire one permit of a semaphore with this many permits.
    """

    shared: bool
    limit: int | None


DEFAULT_ARGUMENTS: AcquireArguments = {
    "wait": None,
    "ttl": None,
    "renew": True,
    "max_hold": None,
    "hold_at_least": 0,
    "shared": False,
    "limit": None,
}


class PolicyDefaults(NamedTuple):
    """The configured values that replace None, in seconds. No limit is `math.inf`."""

    wait: float
    ttl: float
    max_hold: float


class LockOptions:
    """Validated options, and the intervals derived from them. Times are in seconds.

    Instances are cached and shared, so they must not be modified.

    Attributes:
        mode: The lock mode, as `protocol/modes.py` encodes it.
        initial_ttl: The ttl of the grant. Renewals use `ttl`.
        initial_validity: The part of `initial_ttl` that remains after clock drift.
        max_expected_ttl: The longest ttl that any client is expected to use for this lock.
        heartbeat_interval: The time between the heartbeats of a subscribed waiter.
        early_renewal_window: How long before its due time a renewal may be sent.
        first_renewal_delay: The time from the acquire request to the first renewal.
        first_check_delay: The longest time from the grant to the next run of the scheduler.
    """

    def __init__(self, defaults: PolicyDefaults, mode: bytes, arguments: Mapping[str, Any]) -> None:
        wait, ttl, max_hold = arguments["wait"], arguments["ttl"], arguments["max_hold"]
        self.wait = parse_duration(defaults.wait if wait is None else wait, "wait")
        self.ttl = parse_ttl(defaults.ttl if ttl is None else ttl)
        self.renew: bool = arguments["renew"]
        self.max_hold = _parse_max_hold(defaults.max_hold if max_hold is None else max_hold)
        self.hold_at_least = _parse_hold_at_least(arguments["hold_at_least"], self.max_hold)
        self.mode = mode
        self.kind = get_lock_kind(mode)

        self.initial_ttl = max(min(self.ttl, self.max_hold), self.hold_at_least)
        self.initial_ttl_ms = encode_milliseconds(self.initial_ttl)
        self.initial_validity = subtract_clock_drift(self.initial_ttl)
        self.max_expected_ttl = max(self.initial_ttl, self.ttl, defaults.ttl)
        # An interval within one ttl lets a waiter see each new holder before that holder expires.
        self.heartbeat_interval = min(
            max(self.ttl, timing.MIN_HEARTBEAT_INTERVAL), timing.MAX_HEARTBEAT_INTERVAL
        )
        shortest_ttl = min(self.ttl, self.initial_ttl)
        self.early_renewal_window = min(shortest_ttl / 12, timing.SCHEDULER_INTERVAL)
        self.first_renewal_delay = shortest_ttl / 3 if self.renew else math.inf
        self.first_check_delay = min(shortest_ttl / 3, timing.CHECK_INTERVAL)


# A program has few distinct option sets, and validating one costs a tenth of a lock cycle.
@lru_cache(maxsize=256, typed=True)
def create_lock_options(
    defaults: PolicyDefaults, mode: bytes | None, /, **arguments: Any
) -> LockOptions:
    """Validate a caller's `arguments`. If `mode` is None, `shared` and `limit` select it."""
    accepted_names = list((LockArguments if mode else AcquireArguments).__annotations__)
    if unknown_names := arguments.keys() - accepted_names:
        raise TypeError(
            f"a lock has no option {min(unknown_names)!r}, only {', '.join(accepted_names)}"
        )
    arguments = {**DEFAULT_ARGUMENTS, **arguments}
    mode = mode or encode_mode(arguments["shared"], arguments["limit"])
    return LockOptions(defaults, mode, arguments)


def parse_ttl(ttl: Duration) -> float:
    """Validate the ttl of a lease, and return it in seconds."""
    if not MIN_TTL <= (seconds := parse_duration(ttl, "ttl")) <= MAX_TTL:
        raise ValueError(f"ttl must be between 10 ms and 365 days, not {seconds:g} s")
    return seconds


def _parse_max_hold(max_hold: Duration) -> float:
    if (seconds := parse_duration(max_hold, "max_hold")) < MIN_TTL:
        raise ValueError(f"max_hold must be at least 10 ms, not {seconds:g} s")
    return seconds


def _parse_hold_at_least(hold_at_least: Duration, max_hold: float) -> float:
    if (seconds := parse_duration(hold_at_least, "hold_at_least")) > max_hold:
        raise ValueError(f"hold_at_least={seconds:g} s exceeds max_hold={max_hold:g} s")
    if seconds > MAX_TTL:
        raise ValueError(f"hold_at_least must be at most 365 days, not {seconds:g} s")
    return seconds
