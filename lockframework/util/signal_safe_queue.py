"""A FIFO queue that signal handlers and finalizers may write to.

`queue.SimpleQueue` allows that too, but on Python 3.11 its `get` blocks indefinitely if the
timeout expires just as the call begins.
"""

import threading
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_BLOCKING_TIMEOUT = 3600.0  # System calls do not accept an infinite timeout.


class SignalSafeQueue(Generic[T]):
    """An unbounded queue for any number of producers and consumers. `put` never blocks."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        # This lock is released while there may be an item that no consumer has seen.
        self._not_empty = threading.Lock()

    def is_empty(self) -> bool:
        """Return whether the queue has no items."""
        return not self._items

    def put(self, item: T) -> None:
        """Append `item`, and wake one consumer."""
        self._items.append(item)
        self._wake_consumer()

    def get(self, timeout: float) -> T | None:
        """Remove and return the oldest item, or None after `timeout` or MAX_BLOCKING_TIMEOUT."""
        deadline = 0.0
        while True:
            try:
                item = self._items.popleft()
            except IndexError:
                deadline = deadline or monotonic() + min(timeout, MAX_BLOCKING_TIMEOUT)
                if not self._not_empty.acquire(timeout=max(deadline - monotonic(), 0)):
                    return None
            else:
                if self._items:
                    self._wake_consumer()
                return item

    def _wake_consumer(self) -> None:
        if self._not_empty.locked():
            with suppress(RuntimeError):  # Another thread has just released the lock.
                self._not_empty.release()
