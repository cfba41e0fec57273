"""The connection classes of the asyncio pools, with workarounds for two defects of redis-py."""
# mypy: allow-untyped-calls

import asyncio
import select
from typing import Any

import redis.asyncio
from redis.asyncio.connection import AbstractConnection
from redis.auth.token import TokenInterface

from lockframework.clients.connection_group import ConnectionGroup
from lockframework.clients.group_membership import (
    RESUBSCRIBE_COMMAND,
    PooledConnectionState,
    build_reauthentication_command,
    is_auth_reply,
    is_resubscribe_reply,
)
from lockframework.clients.redis_internals import AsyncTlsConnection, get_stream_writer

_HANDSHAKE_POLL_INTERVAL = 0.01


class _ConnectionWorkaroundsMixin(AbstractConnection):
    async def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        """Send `command`, and raise CancelledError if the task was cancelled during the write.

        redis-py wraps the write in `asyncio.wait_for`, which on Python 3.11 discards a
        cancellation that arrives as the write completes.
        """
        task = asyncio.current_task()
        assert task
        initial_cancel_count = task.cancelling()
        try:
            await super().send_packed_command(command, check_health)
        finally:
            if task.cancelling() > initial_cancel_count:
                # Without a disconnect, the next command would read this command's reply.
                await self.disconnect(nowait=True)
                raise asyncio.CancelledError

    async def can_read(self) -> bool:
        """Return whether data or EOF is pending, in the stream's buffer or on the socket.

        redis-py checks only the buffer. If the event loop was blocked or stopped, the buffer does
        not yet show that the server closed the connection.
        """
        if await super().can_read():
            return True
        writer = get_stream_writer(self)
        if writer.is_closing():
            return True
        poller = select.poll()
        poller.register(writer.get_extra_info("socket"), select.POLLIN)
        return bool(poller.poll(0))


class _PooledConnectionMixin(_ConnectionWorkaroundsMixin):
    def __init__(
        self, *, group: ConnectionGroup, has_fixed_address: bool = False, **options: Any
    ) -> None:
        self._state = PooledConnectionState(group, has_fixed_address)
        super().__init__(**options)

    def is_outdated(self) -> bool:
        """Return whether the server may have been demoted since the connection was opened."""
        return self._state.is_outdated()

    async def connect_check_health(self, *args: Any, **options: Any) -> None:
        if not self.is_connected:
            generation, self._state.generation = self._state.group.generation, None
            try:
                await super().connect_check_health(*args, **options)
            finally:  # A cancelled connect callback leaves the connection open.
                self._state.generation = generation

    async def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        try:
            await super().send_packed_command(command, check_health)
        except redis.RedisError as error:
            self._state.record_error(error)
            raise

    async def read_response(self, *args: Any, **options: Any) -> Any:
        if options.get("push_request"):
            return await self._read_subscription_reply(*args, **options)
        try:
            return await super().read_response(*args, **options)
        except redis.RedisError as error:
            self._state.record_error(error)
            raise

    def register_connect_callback(self, callback: Any) -> None:
        """Join the group's subscriptions. A `PubSub` calls this when it takes the connection."""
        super().register_connect_callback(callback)
        self._state.group.subscriptions.add_member(self, asyncio.get_running_loop())

    def deregister_connect_callback(self, callback: Any) -> None:
        self._state.group.subscriptions.remove_member(self)
        super().deregister_connect_callback(callback)

    async def reauthenticate(self, token: TokenInterface) -> None:
        """Make this subscribed connection use `token`."""
        if self.credential_provider:
            await self._send_if_subscribed(build_reauthentication_command(self, token))

    async def request_resubscription(self) -> None:
        """Make the reader of this subscribed connection reconnect."""
        await self._send_if_subscribed(RESUBSCRIBE_COMMAND)

    async def _send_if_subscribed(self, command: tuple[Any, ...]) -> None:
        while self._state.generation is None:  # The handshake would read the command's reply.
            await asyncio.sleep(_HANDSHAKE_POLL_INTERVAL)
        if self.is_connected and self._state.group.subscriptions.has_member(self):
            await self.send_command(*command, check_health=False)

    async def _read_subscription_reply(self, *args: Any, **options: Any) -> Any:
        """Return the next reply that is not the result of `_send_if_subscribed`."""
        while True:
            reply = await super().read_response(*args, **options)
            if is_resubscribe_reply(reply):
                if await self.can_read():  # The messages that have arrived are delivered first.
                    await self.request_resubscription()
                else:
                    await self.disconnect(nowait=True)
                    await self.connect()
            elif not is_auth_reply(reply):
                return reply


class Connection(_PooledConnectionMixin, redis.asyncio.Connection):
    """A TCP connection."""


class SSLConnection(_PooledConnectionMixin, AsyncTlsConnection):
    """A TLS connection."""


class ClusterConnection(Connection):
    """A TCP connection to a Cluster node."""

    def set_re_auth_token(self, token: TokenInterface | None) -> None:
        """Close this connection, which is in use, at its release.

        A Cluster node would send AUTH only at the next use, which may follow the token's expiry.
        """
        if token and not self._state.group.subscriptions.has_member(self):
            self.mark_for_reconnect()


class ClusterSSLConnection(ClusterConnection, SSLConnection):
    """A TLS connection to a Cluster node."""


class UnixConnection(_PooledConnectionMixin, redis.asyncio.UnixDomainSocketConnection):
    """A Unix domain socket connection."""


class SentinelConnection(_PooledConnectionMixin, redis.asyncio.SentinelManagedConnection):
    """A TCP connection to the primary that Sentinel reports."""


class SentinelSSLConnection(
    _PooledConnectionMixin, redis.asyncio.SentinelManagedConnection, AsyncTlsConnection
):
    """A TLS connection to the primary that Sentinel reports."""
