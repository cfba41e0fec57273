"""The connections that one event loop uses: one for each server."""

import asyncio
from collections.abc import Awaitable

from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.keys import LockKeys
from lockframework.protocol.requests import ReplyT, ScriptRequest
from lockframework.state.registry import LockRegistry
from lockframework.state.subscription import NO_SUBSCRIPTION, Subscription
from lockframework.transport.async_connection import AsyncConnection
from lockframework.transport.router import ServerRouter
from lockframework.transport.server import Server
from lockframework.transport.subscriptions import SubscriptionHandler
from lockframework.transport.waiting import call_on_loop


class AsyncTransport:
    """Performs the effects of operations on one event loop. `SyncTransport` is its counterpart."""

    def __init__(self, registry: LockRegistry, router: ServerRouter) -> None:
        self.subscriptions = router.create_subscription_table()
        self._loop = asyncio.get_running_loop()
        self._registry = registry
        self._router = router
        self._connections: dict[Server, AsyncConnection] = {}

    def send_request(self, request: ScriptRequest[ReplyT]) -> Awaitable[ReplyT | AttemptError]:
        """Make one attempt to run `request` on the primary of its lock."""
        try:
            server = self._router.get_server_for_key(request.keys.lock_key)
        except AttemptError as error:
            future = self._loop.create_future()
            future.set_result(error.with_traceback(None))
            return future
        connection = self._connections.get(server) or self._create_connection(server)
        return connection.send_request(request)

    async def subscribe(self, keys: LockKeys, timeout: float) -> Subscription:
        """Subscribe to the grants of the lock with these `keys`."""
        try:
            server = self._router.get_server_for_key(keys.lock_key)
        except AttemptError:
            return NO_SUBSCRIPTION
        connection = self._connections.get(server) or self._create_connection(server)
        return await connection.subscribe(keys.internal_prefix, timeout) or NO_SUBSCRIPTION

    def close(self) -> None:
        """Close every connection. It is safe to call from any thread."""
        for connection in self._connections.copy().values():
            if self._loop.is_running():
                call_on_loop(self._loop, connection.close)
            else:
                connection.close()

    def _create_connection(self, server: Server) -> AsyncConnection:
        handler = SubscriptionHandler(
            self._registry, server, self.subscriptions, asyncio.get_running_loop()
        )
        connection = self._connections[server] = AsyncConnection(server, handler)
        return connection
