"""The record of how a waiter is notified of its grant."""

from asyncio import AbstractEventLoop
from contextlib import suppress
from dataclasses import dataclass

from lockframework.config import Address


@dataclass(eq=False, slots=True)
class Subscription:
    """The result of subscribing to grant notifications on one connection.

    Attributes:
        channel: The subscribed channel. If it is empty, waiters poll instead.
        server_address: The server at the other end of the connection.
        transport_id: Identifies the transport that owns the connection.
        loop: The event loop that reads it even while its waiters do not wait, or None.
        unanswered_probe_count: The probes that were sent since the last probe message arrived.
        unseen_probe_count: The consecutive probes that found no subscriber.
    """

    channel: bytes
    server_address: Address | None
    transport_id: bytes
    loop: AbstractEventLoop | None = None
    unanswered_probe_count: int = 0
    unseen_probe_count: int = 0
    _is_increment_pending: bool = False

    def record_sent_probe(self) -> None:
        """Count a probe. An event loop counts its own, because a blocked loop reads no message."""
        if not (loop := self.loop):
            self._increment_probe_count()
        elif not self._is_increment_pending:
            self._is_increment_pending = True
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(self._increment_probe_count)

    def _increment_probe_count(self) -> None:
        self.unanswered_probe_count += 1
        self._is_increment_pending = False


# The result of a failed attempt to subscribe. It is not cached, so the next waiter tries again.
NO_SUBSCRIPTION = Subscription(channel=b"", server_address=None, transport_id=b"")
