"""Delivers events to the application's listeners."""

from collections.abc import Sequence

from lockframework.events import Listener, LockEvent
from lockframework.util.log import logger


class EventPublisher:
    """Calls each listener in the emitting thread. Callers build no event if there is none."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.listeners = listeners

    def emit_event(self, event: LockEvent) -> None:
        """Pass `event` to every listener. A listener's exception is logged, and not raised."""
        for listener in self.listeners:
            try:
                listener(event)
            except Exception:
                logger.exception("A listener failed on %r", event)
