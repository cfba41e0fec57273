"""The connections that threads use: a pool and a subscriber for each server."""

from lockframework.config import Address
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.keys import LockKeys
from lockframework.protocol.requests import ReplyT, ScriptRequest
from lockframework.state.acquisition import Acquisition
from lockframework.state.registry import LockRegistry
from lockframework.state.subscription import NO_SUBSCRIPTION, Subscription
from lockframework.transport.event_loop_guard import EventLoopGuard
from lockframework.transport.router import ServerRouter
from lockframework.transport.server import Server
from lockframework.transport.subscriptions import SubscriptionHandler
from lockframework.transport.sync_connection import SyncConnection
from lockframework.transport.sync_pool import SyncConnectionPool
from lockframework.transport.sync_subscriber import SyncSubscriber
from lockframework.transport.waiting import wait_for_signal


class SyncTransport:
    """Performs the effects of operations by blocking. `AsyncTransport` is its counterpart."""

    def __init__(
        self, registry: LockRegistry, router: ServerRouter, max_pool_size: int | None
    ) -> None:
        self.subscriptions = router.create_subscription_table()
        self._registry = registry
        self._router = router
        self._max_pool_size = max_pool_size
        self._event_loop_guard = EventLoopGuard(registry)
        self._pools: dict[Server, SyncConnectionPool] = {}
        self._subscribers: dict[Address, SyncSubscriber] = {}

    def send_request(self, request: ScriptRequest[ReplyT]) -> ReplyT | AttemptError:
        """Make one attempt to run `request` on the primary of its lock."""
        try:
            server = self._router.get_server_for_key(request.keys.lock_key)
            if not (pool := self._pools.get(server)):
                new_pool = SyncConnectionPool(server, self._max_pool_size)
                pool = self._pools.setdefault(server, new_pool)
            return pool.send_request(request)
        except AttemptError as error:
            return error

    def subscribe(self, keys: LockKeys, timeout: float) -> Subscription:
        """Subscribe to the grants of the lock with these `keys`."""
        try:
            server = self._router.get_server_for_key(keys.lock_key)
        except AttemptError:
            return NO_SUBSCRIPTION
        subscriber = self._subscribers.get(server.address) or self._create_subscriber(server)
        return subscriber.subscribe(keys.internal_prefix, timeout) or NO_SUBSCRIPTION

    def wait_for_grant(self, acquisition: Acquisition, deadline: float) -> None:
        """Block until the signal of `acquisition` is set or `deadline` passes."""
        self._event_loop_guard.check_blocking_wait(acquisition)
        signal = acquisition.signal
        if address := acquisition.subscription.server_address:
            self._subscribers[address].wait_and_read_messages(signal, deadline)
        else:
            wait_for_signal(signal, deadline)
        signal.wakeup_callback = None

    def close(self) -> None:
        """Close every connection."""
        for pool in self._pools.copy().values():
            pool.close()
        for subscriber in self._subscribers.copy().values():
            subscriber.close()

    def _create_subscriber(self, server: Server) -> SyncSubscriber:
        handler = SubscriptionHandler(self._registry, server, self.subscriptions)
        new_subscriber = SyncSubscriber(SyncConnection(server), handler)
        subscriber = self._subscribers.setdefault(server.address, new_subscriber)
        if subscriber is not new_subscriber:  # Another thread created one first.
            new_subscriber.close()
        return subscriber
