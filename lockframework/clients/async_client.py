"""The pooled asyncio clients. One client serves any number of event loops, with a pool for each."""
# mypy: allow-untyped-calls

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from redis import CredentialProvider, ResponseError
from redis.asyncio import ConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.client import Pipeline
from redis.asyncio.cluster import ClusterNode, ClusterPipeline
from redis.asyncio.connection import AbstractConnection
from redis.auth.token import TokenInterface

from lockframework.clients import async_connections
from lockframework.clients.connection_group import ConnectionGroup
from lockframework.clients.demotion import (
    PipelineResender,
    ResendBackoff,
    is_command_unexecuted,
    is_replica_rejection,
)
from lockframework.clients.options import build_connection_options, build_sentinel_pool_options
from lockframework.clients.per_loop import PerLoop
from lockframework.clients.pools import UNLIMITED, AsyncPool, AsyncSentinelPool, PoolLimit
from lockframework.clients.redirects import AsyncRedirectRetry, build_cluster_options
from lockframework.clients.redis_internals import AsyncClusterWithNodeHook, close_cluster_nodes
from lockframework.config.settings import RedisSettings


def create_async_client(
    redis: RedisSettings,
    credentials: CredentialProvider | None = None,
    group: ConnectionGroup | None = None,
) -> Redis | RedisCluster:
    """Create a client for the configured topology. No event loop is needed to create it.

    The connections join `group`, which defaults to a new one.
    """
    group = group or ConnectionGroup()
    if redis.cluster:
        return _MultiLoopCluster(partial(_SingleLoopCluster, redis, credentials, group))
    client_class = Redis if redis.sentinel else _FixedAddressClient
    return client_class.from_pool(_MultiLoopPool(partial(_create_pool, redis, credentials, group)))


def close_async_client(client: Redis | RedisCluster) -> None:
    """Close the connections of `client`, which reconnects if it is used again.

    The connections of a running event loop close during that loop's next iterations. A client
    that `create_async_client` did not create is ignored.
    """
    connection_owner = client.connection_pool if isinstance(client, Redis) else client
    if isinstance(connection_owner, _MultiLoopPool | _MultiLoopCluster):
        connection_owner.per_loop.close_instances()


def _create_pool(
    redis: RedisSettings, credentials: CredentialProvider | None, group: ConnectionGroup
) -> AsyncPool:
    options = build_connection_options(redis, credentials)
    options.pop("connection_class", None)  # That class is synchronous.
    options.update(limit=PoolLimit(redis.pool), group=group, has_fixed_address=not redis.sentinel)
    if redis.sentinel:
        return AsyncSentinelPool(
            connection_class=(
                async_connections.SentinelSSLConnection
                if redis.ssl.enabled
                else async_connections.SentinelConnection
            ),
            service_name=redis.sentinel.master,
            sentinel_manager=_create_sentinel_manager(redis, group),
            **options,
        )
    if redis.unix_socket:
        return AsyncPool(
            connection_class=async_connections.UnixConnection, path=redis.unix_socket, **options
        )
    return AsyncPool(
        connection_class=_get_tcp_connection_class(redis),
        host=redis.host,
        port=redis.port,
        **options,
    )


def _create_sentinel_manager(redis: RedisSettings, group: ConnectionGroup) -> Sentinel:
    assert redis.sentinel
    options = build_sentinel_pool_options(redis)
    options.update(connection_class=_get_tcp_connection_class(redis), group=group)
    # `Sentinel` has no parameter for the connection class of the clients that it creates.
    manager = Sentinel([])
    manager.sentinels = [
        Redis.from_pool(ConnectionPool(max_connections=UNLIMITED, host=host, port=port, **options))
        for host, port in redis.sentinel.nodes
    ]
    return manager


def _get_tcp_connection_class(redis: RedisSettings) -> type[AbstractConnection]:
    if redis.cluster and redis.ssl.enabled:
        return async_connections.ClusterSSLConnection
    if redis.cluster:
        return async_connections.ClusterConnection
    return async_connections.SSLConnection if redis.ssl.enabled else async_connections.Connection


class _FixedAddressClient(Redis):
    """Resends, on a new connection, a request that a demoted server rejected without executing."""

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        backoff = None
        while True:
            try:
                return await super().execute_command(*args, **options)
            except ResponseError as error:
                # The dedicated connection of `client()` may have state that a new one would lack.
                if self.connection and is_replica_rejection(error):
                    await self.connection.disconnect()
                if self.connection or not is_command_unexecuted(args, error):
                    raise
                backoff = backoff or ResendBackoff()
                if (delay := backoff.get_next_delay()) is None:
                    raise
            await asyncio.sleep(delay)

    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        return _FixedAddressPipeline(
            self.connection_pool, self.response_callbacks, transaction, shard_hint
        )


class _FixedAddressPipeline(Pipeline):
    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        resender = PipelineResender(self)
        while True:
            try:
                replies = await super().execute(raise_on_error=False)
            except ResponseError as error:
                if (delay := resender.prepare_resend(error)) is None:
                    raise
            else:
                if (delay := resender.prepare_resend(replies)) is None:
                    if raise_on_error:
                        self.raise_first_error(resender.commands, replies)
                    return replies
            await asyncio.sleep(delay)


class _MultiLoopPool(ConnectionPool):
    """A connection pool that delegates to a separate pool for each event loop."""

    def __init__(self, create_pool: Callable[[], AsyncPool]) -> None:
        prototype = create_pool()
        super().__init__(prototype.connection_class, **prototype.connection_kwargs)
        self.per_loop = PerLoop(create_pool, AsyncPool.aclose)

    async def get_connection(self, *args: Any, **options: Any) -> Any:
        pool = self.per_loop.get_instance()
        connection = await pool.get_connection()
        # The loop's pool may be closed and replaced before this connection is released.
        connection.owner_pool = pool
        return connection

    async def release(self, connection: Any) -> None:
        await connection.owner_pool.release(connection)

    async def disconnect(self, inuse_connections: bool = True) -> None:
        await self.per_loop.get_instance().disconnect(inuse_connections)


class _SingleLoopCluster(AsyncClusterWithNodeHook):
    """A Cluster client for one event loop, with at most `pool.max-active` commands per node.

    Pipelines and subscriptions are not counted, because redis-py obtains their connections in
    synchronous code, which cannot wait for a permit.
    """

    def __init__(
        self, redis: RedisSettings, credentials: CredentialProvider | None, group: ConnectionGroup
    ) -> None:
        assert redis.cluster
        options = build_connection_options(redis, credentials)
        # The base constructor has no parameters for these options, so they are applied after it.
        deferred_options = {"connection_class": _get_tcp_connection_class(redis), "group": group}
        if redis.ssl.enabled:
            del options["connection_class"]
            deferred_options["ssl_settings"] = options.pop("ssl_settings")
        super().__init__(
            startup_nodes=[ClusterNode(*address) for address in redis.cluster.nodes],
            max_connections=UNLIMITED,
            **build_cluster_options(AsyncRedirectRetry),
            **options,
        )
        self.connection_kwargs.update(deferred_options)
        startup_nodes = self.nodes_manager.startup_nodes
        for node_name, node in startup_nodes.items():
            startup_nodes[node_name] = ClusterNode(node.host, node.port, **self.connection_kwargs)
        self._limit = PoolLimit(redis.pool)
        self._permits_by_node_name: dict[str, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, self._limit.max_connections)
        )
        if credentials and (loop := asyncio._get_running_loop()):
            group.pools.add_member(self, loop)

    async def re_auth_callback(self, token: TokenInterface) -> None:
        """Re-authenticate the connections to every node, as a pool's method of this name does."""
        nodes = [*self.get_nodes(), *self.nodes_manager.startup_nodes.values()]
        distinct_nodes = {id(node): node for node in nodes}.values()  # Equality compares names.
        await asyncio.gather(*(node.re_auth_callback(token) for node in distinct_nodes))

    async def execute_on_node(self, node: ClusterNode, *args: Any, **options: Any) -> Any:
        permits = self._permits_by_node_name[node.name]
        await self._limit.acquire_permit_async(permits)
        try:
            return await super().execute_on_node(node, *args, **options)
        finally:
            permits.release()

    async def aclose(self) -> None:
        await super().aclose()
        # The base method does nothing if an earlier call was cancelled before it completed.
        await close_cluster_nodes(self)


class _MultiLoopCluster(RedisCluster):
    """A Cluster client that delegates to a separate client for each event loop.

    `RedisCluster` has no single pool to replace, so every attribute access is delegated.
    """

    per_loop: PerLoop[_SingleLoopCluster]
    # This client never connects. It serves calls outside an event loop, such as `register_script`.
    _client_outside_loops: _SingleLoopCluster

    def __init__(self, create_client: Callable[[], _SingleLoopCluster]) -> None:
        # An ordinary assignment would be delegated by `__setattr__`.
        vars(self).update(
            per_loop=PerLoop(create_client, _SingleLoopCluster.aclose),
            _client_outside_loops=create_client(),
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._get_current_client(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._get_current_client(), name, value)

    def __del__(self, *args: Any, **options: Any) -> None:
        """Skip the base class's unclosed-client warning: this object owns no connections."""

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        # Without `initialize`, a new client sends its first commands to random nodes.
        client = await self.per_loop.get_instance().initialize()
        return await client.execute_command(*args, **options)

    def pipeline(self, *args: Any, **options: Any) -> ClusterPipeline:
        # redis-py queues each command of a transaction on a temporary event loop. Binding the
        # pipeline to the caller's client prevents the creation of a client for each such loop.
        client = self.per_loop.get_instance() if asyncio._get_running_loop() else self
        return RedisCluster.pipeline(client, *args, **options)

    def _get_current_client(self) -> _SingleLoopCluster:
        if asyncio._get_running_loop():
            return self.per_loop.get_instance()
        return self._client_outside_loops
