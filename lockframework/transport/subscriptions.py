"""The subscription state machine, which `SyncSubscriber` and `AsyncConnection` share.

A connection has one subscription per internal key prefix: one in all on a single server, and one
per slot in a Cluster. Each is in one of these states:

- Absent. `start_subscription` makes it pending.
- Pending: SUBSCRIBE has been sent. `handle_subscribe_reply` makes it active or denied, or absent
  after a temporary error.
- Active: the table has its channel, and `dispatch_push_message` wakes the waiters.
- Denied: the table has an empty channel, and the waiters poll.

A disconnect or a move of the keys makes it absent again, and its waiters then subscribe and queue
again. After a subscription fails the test in `engine/server_monitor.py`,
all subscriptions of that server count as denied for a time.
"""

import os
from asyncio import AbstractEventLoop
from collections import deque
from typing import Any, NamedTuple

from hiredis import ReplyError

from lockframework.protocol.requests import PROBE_MESSAGE
from lockframework.state.acquisition import Acquisition
from lockframework.state.registry import LockRegistry
from lockframework.state.subscription import Subscription
from lockframework.state.wakeup_signal import WakeupSignal
from lockframework.transport.failures import handle_error_reply
from lockframework.transport.resp_socket import RespSocket, pack_command
from lockframework.transport.server import Server
from lockframework.util.clock import get_time
from lockframework.util.log import logger


class SubscriptionTable(dict[bytes, Subscription]):
    """The active and denied subscriptions of one transport, by internal key prefix.

    Attributes:
        transport_id: The suffix of the transport's channels. It is the same on every server,
            because a queue entry keeps its channel when its keys move.
    """

    def __init__(self) -> None:
        self.transport_id = b"c:" + os.urandom(8).hex().encode()


class PendingSubscription(NamedTuple):
    """A SUBSCRIBE command. `signal` is set when its reply arrives or its connection fails."""

    internal_prefix: bytes
    command: bytes
    signal: WakeupSignal


class SubscriptionHandler:
    """The subscriptions of one connection. It does no I/O; its owner sends and reads."""

    def __init__(
        self,
        registry: LockRegistry,
        server: Server,
        table: SubscriptionTable,
        loop: AbstractEventLoop | None = None,
    ) -> None:
        self._registry = registry
        self._server = server
        self._table = table
        self._loop = loop
        self._pending_subscriptions: deque[PendingSubscription] = deque()

    def get_subscription(self, internal_prefix: bytes) -> Subscription | None:
        """Return this connection's active or denied subscription for `internal_prefix`."""
        if get_time() < self._server.polling_until:
            return Subscription(b"", self._server.address, self._table.transport_id)
        return self._get_stored_subscription(internal_prefix)

    def _get_stored_subscription(self, internal_prefix: bytes) -> Subscription | None:
        subscription = self._table.get(internal_prefix)
        return subscription if subscription and self._owns_subscription(subscription) else None

    def start_subscription(
        self, internal_prefix: bytes, socket: RespSocket | None
    ) -> PendingSubscription | None:
        """Return the command that the caller must send on `socket`, if one is needed."""
        if not socket or self.get_subscription(internal_prefix):
            return None
        if not socket.supports_push:
            self._store_denied_subscription(internal_prefix, "it does not support RESP3")
            return None
        is_sharded = internal_prefix.endswith(b"}")
        channel = internal_prefix + self._table.transport_id
        command = pack_command((b"SSUBSCRIBE" if is_sharded else b"SUBSCRIBE", channel))
        pending = PendingSubscription(internal_prefix, command, WakeupSignal())
        self._pending_subscriptions.append(pending)
        return pending

    def handle_subscribe_reply(self, reply: object) -> None:
        """Complete the oldest pending subscription. Raise ConnectionError if there is none."""
        try:
            internal_prefix, _, signal = self._pending_subscriptions.popleft()
        except IndexError:
            raise ConnectionError(f"{self._server} sent a reply to no request") from None
        if isinstance(reply, list):
            self._store_subscription(internal_prefix, internal_prefix + self._table.transport_id)
        elif not isinstance(reply, ReplyError) or handle_error_reply(self._server, reply).is_fatal:
            self._store_denied_subscription(internal_prefix, reply)
        signal.notify_waiter()

    def dispatch_push_message(self, push: list[Any]) -> bool:
        """Act on a push from the server. Return False if it is the reply to a SUBSCRIBE instead."""
        is_message = push[0] in (b"message", b"smessage")
        if is_message and push[2] == PROBE_MESSAGE:
            if subscription := self._table.get(push[1].removesuffix(self._table.transport_id)):
                subscription.unanswered_probe_count = 0
        elif is_message:
            acquisition_id, _, fence = push[2].rpartition(b":")
            if acquisition := self._registry.acquisitions.get(acquisition_id):
                # Without a fence, the waiter repeats its acquire request.
                is_accepted = self._server.state.can_accept_notification()
                acquisition.signal.notify_waiter(int(fence) if is_accepted else None)
        elif push[0] == b"sunsubscribe":  # The slot has moved to another node.
            self._reset_subscriptions(push[1].removesuffix(self._table.transport_id))
        else:
            return False
        return True

    def handle_disconnect(self) -> None:
        """Forget every subscription, and wake the waiters and the pending subscribers."""
        pending_subscriptions, self._pending_subscriptions = self._pending_subscriptions, deque()
        self._reset_subscriptions()
        for pending in pending_subscriptions:
            pending.signal.notify_waiter()

    def cancel_all_waiters(self) -> None:
        """Remove this connection's waiters from their queues, since their event loop is closed."""
        for acquisition in self._list_waiters():
            self._registry.acquisitions.pop(acquisition.id, None)
            request = acquisition.build_cancel_request()
            self._registry.schedule_release(request, acquisition.options.ttl)

    def _store_subscription(self, internal_prefix: bytes, channel: bytes) -> None:
        # Concurrent tasks each send SUBSCRIBE, and must share the object that counts the probes.
        if not self._get_stored_subscription(internal_prefix):
            self._table[internal_prefix] = Subscription(
                channel, self._server.address, self._table.transport_id, self._loop
            )

    def _store_denied_subscription(self, internal_prefix: bytes, reason: object) -> None:
        logger.info("%s denies subscriptions (%s), so waiters poll", self._server, reason)
        self._store_subscription(internal_prefix, channel=b"")

    def _reset_subscriptions(self, only_prefix: bytes | None = None) -> None:
        for internal_prefix in self._table.copy():
            if only_prefix in (None, internal_prefix) and self._get_stored_subscription(
                internal_prefix
            ):
                self._table.pop(internal_prefix, None)
        for acquisition in self._list_waiters():
            if only_prefix in (None, acquisition.keys.internal_prefix):
                acquisition.subscription.loop = None
                acquisition.signal.notify_waiter()

    def _list_waiters(self) -> list[Acquisition]:
        acquisitions = self._registry.list_acquisitions()
        return [each for each in acquisitions if self._owns_subscription(each.subscription)]

    def _owns_subscription(self, subscription: Subscription) -> bool:
        return (
            subscription.transport_id == self._table.transport_id
            and subscription.server_address == self._server.address
        )
