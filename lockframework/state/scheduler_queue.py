"""The queue through which other threads send work to the background scheduler."""

import math
from collections.abc import Callable

from lockframework.util.signal_safe_queue import SignalSafeQueue


class SchedulerQueue:
    """Carries wake-up times and loss callbacks to `engine/scheduler.py`.

    Attributes:
        next_wakeup_at: When the scheduler next looks for due tasks. Only the scheduler writes it.
        items: Earlier wake-up times, and callbacks to run.
    """

    def __init__(self) -> None:
        self.next_wakeup_at = math.inf
        self.items: SignalSafeQueue[float | Callable[[], object]] = SignalSafeQueue()

    def schedule_wakeup(self, wakeup_at: float) -> None:
        """Make the scheduler run by `wakeup_at`. Call it after the change that it must see."""
        if wakeup_at < self.next_wakeup_at:
            self.items.put(wakeup_at)

    def submit_callback(self, callback: Callable[[], object]) -> None:
        """Have `callback` run on a callback thread. It is safe to call from a signal handler."""
        self.items.put(callback)
