"""The single timer that enforces the deadlines of all requests on an `AsyncConnection`."""

import asyncio
import math
from collections.abc import Callable

from lockframework.util import timing
from lockframework.util.clock import get_time


class DeadlineWatchdog:
    """Fires at the earliest deadline. A timer per request would cost more than the request.

    Attributes:
        fires_at: When the timer fires, or infinity if it is not running.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.fires_at = math.inf
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None
        self._extended_deadline = math.inf

    def start_timer(self, fires_at: float, callback: Callable[[], None]) -> None:
        """Replace the timer with one that calls `callback` at `fires_at`."""
        if self._timer:
            self._timer.cancel()
        self.fires_at = fires_at
        self._timer = self._loop.call_later(fires_at - get_time(), callback)

    def handle_timer(self, earliest_deadline: float) -> float | None:
        """Return when the timer must fire next, or None if `earliest_deadline` has expired."""
        now = get_time()
        was_loop_blocked = now > self.fires_at + timing.BLOCKED_LOOP_THRESHOLD
        self._timer, self.fires_at = None, math.inf
        if earliest_deadline > now:
            return earliest_deadline
        # A blocked loop could not read a reply that arrived in time, so extend the deadline once.
        if was_loop_blocked and earliest_deadline != self._extended_deadline:
            self._extended_deadline = earliest_deadline
            return now + timing.MIN_ATTEMPT_TIMEOUT
        return None
