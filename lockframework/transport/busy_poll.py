"""Polls a socket for a moment before blocking on it.

Waking a blocked thread, and the idle core under it, can take longer than a nearby Redis takes to
reply.
"""

import os
import select
from time import monotonic

MAX_POLL_DURATION = 250e-6  # Seconds.
_SCHEDULER_TIME_SLICE = 2e-3  # Seconds. A yield takes this long if the thread is descheduled.
_MAX_SKIP_COUNT = 255


class BusyPoller:
    """Busy polling for one connection. It backs off exponentially while polls find no reply."""

    def __init__(self) -> None:
        self._remaining_skip_count = 0
        self._next_skip_count = 0

    def start_polling(self) -> float:
        """Return the monotonic end time of a new poll, or 0 to skip it. Polls may overlap."""
        self._remaining_skip_count -= 1
        return monotonic() + MAX_POLL_DURATION if self._remaining_skip_count < 0 else 0.0

    def should_continue(self, end_time: float) -> bool:
        """Yield the core, and return whether the poll has time left. If it has not, back off."""
        os.sched_yield()  # Redis itself, or the lock's holder, may be waiting for this core.
        if (overrun := monotonic() - end_time) < 0:
            return True
        # On a loaded machine a yield costs a whole time slice, so that must stay rare.
        is_machine_loaded = overrun > _SCHEDULER_TIME_SLICE
        self._remaining_skip_count = _MAX_SKIP_COUNT if is_machine_loaded else self._next_skip_count
        self._next_skip_count = min(2 * self._next_skip_count + 1, _MAX_SKIP_COUNT)
        return False

    def reset_backoff(self) -> None:
        """Record a poll that found its reply."""
        self._next_skip_count = 0

    def wait_for_events(self, poller: "select.poll", timeout: float) -> list[tuple[int, int]]:
        """Return the events of `poller`: busy-poll first, then block for `timeout` seconds."""
        end_time = self.start_polling()
        while end_time and self.should_continue(end_time):
            if events := poller.poll(0):
                self.reset_backoff()
                return events
        return poller.poll(timeout * 1000 if timeout > 0 else 0)
