"""Detects a blocking wait for a lock on a thread that runs an event loop."""

import asyncio

from lockframework.state.acquisition import Acquisition
from lockframework.state.registry import LockRegistry
from lockframework.util.log import logger

_ADVICE = "use async_locks there, or call this in a thread"


class EventLoopGuard:
    """Raises if the wait would deadlock, and otherwise logs one warning per container."""

    def __init__(self, registry: LockRegistry) -> None:
        self._registry = registry
        self._has_warned = False

    def check_blocking_wait(self, acquisition: Acquisition) -> None:
        """Raise RuntimeError if a task on this thread's loop holds or waits for the same lock."""
        if not asyncio._get_running_loop():
            return
        name, registry = acquisition.keys.name, self._registry
        other_acquisitions = set(registry.list_acquisitions()) - {acquisition}
        contenders = {(other.keys.name, other.thread_id) for other in other_acquisitions}
        contenders |= {(lease.name, lease.thread_id) for lease in registry.list_leases()}
        if (name, acquisition.thread_id) in contenders:
            raise RuntimeError(
                f"Waiting for lock {name!r} would block the event loop that has to release it: "
                f"{_ADVICE}"
            )
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Waiting for lock %r blocks a running event loop: %s", name, _ADVICE)
