"""Runs the application's loss callbacks on threads that exist only while there is work."""

import threading
from collections import deque
from collections.abc import Callable

from lockframework.util.log import logger

_MAX_THREAD_COUNT = 16


class CallbackExecutor:
    """A bounded thread pool. ThreadPoolExecutor rejects work once the main thread has ended."""

    def __init__(self) -> None:
        self._pending_callbacks: deque[Callable[[], object]] = deque()
        self._thread_count = 0
        self._lock = threading.Lock()

    def submit_callback(self, callback: Callable[[], object]) -> None:
        """Run `callback` on a new thread, or after an earlier callback if all threads are busy."""
        with self._lock:
            self._pending_callbacks.append(callback)
            if self._thread_count == _MAX_THREAD_COUNT:
                return
            self._thread_count += 1
        name = "lockframework-callback"
        try:
            threading.Thread(target=self._run_callbacks, name=name, daemon=True).start()
        except RuntimeError:  # The thread limit is reached, and a loss must still be reported.
            self._run_callbacks()

    def _run_callbacks(self) -> None:
        while callback := self._pop_callback():
            try:
                callback()
            except BaseException:  # SystemExit is included, or `_thread_count` would be wrong.
                logger.exception("An on_lost callback failed")

    def _pop_callback(self) -> Callable[[], object] | None:
        """Return the next callback. If there is none, count the calling thread as ended."""
        with self._lock:
            if self._pending_callbacks:
                return self._pending_callbacks.popleft()
            self._thread_count -= 1
            return None
