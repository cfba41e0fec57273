"""redis-py connection pools that enforce `pool.max-active` and `pool.max-wait`.

redis-py's own blocking pools cannot be unlimited, have no Sentinel variant, and raise an error
that does not state its cause.
"""
# mypy: allow-untyped-calls

import asyncio
import sys
import threading
from typing import Any

import redis
import redis.asyncio
from redis.exceptions import MaxConnectionsError

from lockframework.clients.redis_internals import reset_pool_if_forked
from lockframework.config.settings import PoolSettings

UNLIMITED = sys.maxsize  # redis-py interprets max_connections=None as 100.


class PoolLimit:
    """Applies the pool settings to a semaphore that has one permit per connection.

    Attributes:
        max_connections: The number of permits that the semaphore must start with.
    """

    def __init__(self, settings: PoolSettings) -> None:
        self.max_connections = settings.max_active or UNLIMITED
        max_wait = settings.max_wait
        self._wait_timeout = None if max_wait is None else max_wait.total_seconds()

    def acquire_permit(self, permits: threading.Semaphore) -> None:
        """Acquire one of `permits`, or raise MaxConnectionsError after `pool.max-wait`."""
        if not permits.acquire(timeout=self._wait_timeout):
            raise self._create_exhausted_error()

    async def acquire_permit_async(self, permits: asyncio.Semaphore) -> None:
        """Acquire one of `permits`, or raise MaxConnectionsError after `pool.max-wait`."""
        if not permits.locked():  # This path avoids the cost of a timer for every command.
            await permits.acquire()
            return
        try:
            async with asyncio.timeout(self._wait_timeout):
                await permits.acquire()
        except TimeoutError:
            raise self._create_exhausted_error() from None

    def _create_exhausted_error(self) -> MaxConnectionsError:
        return MaxConnectionsError(
            f"All {self.max_connections} pooled Redis connections stayed in use for "
            f"{self._wait_timeout:g} s, so the command was not sent. Increase pool.max-active or "
            "pool.max-wait, or check for subscriptions and blocking commands that occupy "
            "connections."
        )


class SyncPool(redis.ConnectionPool):
    """A synchronous pool that waits for a free connection when `limit` is reached."""

    def __init__(self, *, limit: PoolLimit, **options: Any) -> None:
        self._limit = limit
        # The base constructor calls `reset`, which assigns these two fields.
        self._permits: threading.Semaphore
        self._connections_in_use: set[redis.Connection]
        super().__init__(max_connections=UNLIMITED, **options)

    def ensure_connection(self, connection: Any) -> None:
        """Connect `connection`, or reconnect it if it is closed or outdated."""
        connection.disconnect_if_outdated()
        super().ensure_connection(connection)

    def reset(self) -> None:
        """Make all permits available.

        redis-py calls this method in the constructor and in a forked child. The child must not
        wait for connections that its parent was using.
        """
        self._permits = threading.Semaphore(self._limit.max_connections)
        self._connections_in_use = set()
        if self.connection_kwargs.get("credential_provider"):
            self.connection_kwargs["group"].pools.add_member(self)
        super().reset()

    def get_connection(self, *args: Any, **options: Any) -> redis.Connection:
        """Return a connection, or raise MaxConnectionsError after `pool.max-wait`."""
        reset_pool_if_forked(self)
        self._limit.acquire_permit(self._permits)
        try:
            connection: redis.Connection = super().get_connection()
        except BaseException:
            self._permits.release()
            raise
        self._connections_in_use.add(connection)
        return connection

    def release(self, connection: Any) -> None:
        """Return `connection` to the pool, and release its permit if it has one."""
        reset_pool_if_forked(self)
        # Check this first: another thread can obtain the connection as soon as it is released.
        has_permit = connection in self._connections_in_use
        self._connections_in_use.discard(connection)
        try:
            super().release(connection)
        finally:
            if has_permit:
                self._permits.release()


class SyncSentinelPool(SyncPool, redis.SentinelConnectionPool):
    """A `SyncPool` of connections to the primary that Sentinel reports."""

    def disconnect(self, inuse_connections: bool = True) -> None:
        """Close the pool's connections and, at shutdown, the connections to the sentinels."""
        super().disconnect(inuse_connections)
        if inuse_connections:  # redis-py passes False after a failover.
            self.sentinel_manager.close()


class AsyncPool(redis.asyncio.ConnectionPool):
    """A pool for one event loop that waits for a free connection when `limit` is reached."""

    def __init__(self, *, limit: PoolLimit, **options: Any) -> None:
        super().__init__(max_connections=UNLIMITED, **options)
        self._limit = limit
        self._permits = asyncio.Semaphore(limit.max_connections)
        self._connections_in_use: set[redis.asyncio.connection.AbstractConnection] = set()
        if options.get("credential_provider") and (loop := asyncio._get_running_loop()):
            options["group"].pools.add_member(self, loop)

    async def ensure_connection(self, connection: Any) -> None:
        """Connect `connection`, or reconnect it if it is closed or outdated."""
        if connection.is_outdated():
            await connection.disconnect(nowait=True)
        await super().ensure_connection(connection)

    async def get_connection(self, *args: Any, **options: Any) -> Any:
        """Return a connection, or raise MaxConnectionsError after `pool.max-wait`."""
        await self._limit.acquire_permit_async(self._permits)
        try:
            connection = await super().get_connection()
        except BaseException:
            self._permits.release()
            raise
        self._connections_in_use.add(connection)
        return connection

    async def release(self, connection: redis.asyncio.connection.AbstractConnection) -> None:
        """Return `connection` to the pool, and release its permit if it has one."""
        has_permit = connection in self._connections_in_use
        self._connections_in_use.discard(connection)
        try:
            await super().release(connection)
        finally:
            if has_permit:
                self._permits.release()


class AsyncSentinelPool(AsyncPool, redis.asyncio.SentinelConnectionPool):
    """An `AsyncPool` of connections to the primary that Sentinel reports."""

    async def disconnect(self, inuse_connections: bool = True) -> None:
        """Close the pool's connections and, at shutdown, the connections to the sentinels."""
        await super().disconnect(inuse_connections)
        if inuse_connections:  # redis-py passes False after a failover.
            await self.sentinel_manager.aclose()
