"""The lease clock. Every name that ends in `_at` is a time on this clock."""

import time
from collections.abc import Callable
from functools import partial

from lockframework.util import timing

# The clock must advance during a system suspend, or a resumed laptop or VM would treat expired
# leases as held. On Linux that clock is BOOTTIME; on macOS it is MONOTONIC.
get_time: Callable[[], float] = partial(
    time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
)


def subtract_clock_drift(ttl: float) -> float:
    """Return the time on the lease clock for which a key with this `ttl` is certain to exist."""
    return ttl * (1 - timing.MAX_CLOCK_DRIFT_RATIO) - timing.EXPIRY_ROUNDING_ERROR


def get_next_tick(now: float, interval: float) -> float:
    """Return the first multiple of `interval` after `now`.

    Tasks that are scheduled on ticks become due together, and so share one round trip.
    """
    return (now // interval + 1) * interval
