"""The pooled synchronous clients. They never resend a command that may have executed."""
# mypy: allow-untyped-calls

import time
from functools import partial
from typing import Any

from redis import CredentialProvider, Redis, RedisCluster, Sentinel, exceptions
from redis.client import Pipeline
from redis.cluster import ClusterNode, ClusterPipeline

from lockframework.clients import sync_connections
from lockframework.clients.connection_group import ConnectionGroup
from lockframework.clients.demotion import (
    PipelineResender,
    ResendBackoff,
    is_command_unexecuted,
    is_replica_rejection,
)
from lockframework.clients.options import build_connection_options, build_sentinel_options
from lockframework.clients.pools import UNLIMITED, PoolLimit, SyncPool, SyncSentinelPool
from lockframework.clients.redirects import SyncRedirectRetry, build_cluster_options
from lockframework.clients.redis_internals import get_queued_commands, request_topology_refresh
from lockframework.config import RedisSettings


def create_client(
    redis: RedisSettings,
    credentials: CredentialProvider | None = None,
    group: ConnectionGroup | None = None,
) -> Redis | RedisCluster:
    """Create a client for the configured topology.

    A Cluster client connects immediately. Other clients connect on their first command. The
    connections join `group`, which defaults to a new one.
    """
    options = build_connection_options(redis, credentials)
    options["connection_class"] = _get_connection_class(redis)
    # `RedisCluster` discards the keyword arguments that it does not know.
    pool_options: dict[str, Any] = {
        "limit": PoolLimit(redis.pool),
        "group": group or ConnectionGroup(),
    }
    if redis.ssl.enabled:
        pool_options["ssl_settings"] = options.pop("ssl_settings")
    if redis.cluster:
        del options["db"]
        return _AtMostOnceCluster(
            startup_nodes=[ClusterNode(*address) for address in redis.cluster.nodes],
            connection_pool_class=partial(SyncPool, **pool_options),
            ssl=redis.ssl.enabled,
            **build_cluster_options(SyncRedirectRetry),
            **options,
        )
    options |= pool_options
    if redis.sentinel:
        sentinel_manager = Sentinel(
            redis.sentinel.nodes,
            sentinel_kwargs=build_sentinel_options(redis) | {"max_connections": UNLIMITED},
        )
        options.update(service_name=redis.sentinel.master, sentinel_manager=sentinel_manager)
        return Redis.from_pool(SyncSentinelPool(**options))
    if redis.unix_socket:
        options.update(path=redis.unix_socket)
    else:
        options.update(host=redis.host, port=redis.port)
    return _FixedAddressClient.from_pool(SyncPool(has_fixed_address=True, **options))


def close_client(client: Redis | RedisCluster) -> None:
    """Close the connections of `client`, which reconnects if it is used again."""
    if isinstance(client, RedisCluster):
        client.disconnect_connection_pools()
    else:
        client.connection_pool.disconnect()


def _get_connection_class(redis: RedisSettings) -> type:
    if redis.unix_socket:
        return sync_connections.UnixConnection
    if redis.sentinel and redis.ssl.enabled:
        return sync_connections.SentinelSSLConnection
    if redis.sentinel:
        return sync_connections.SentinelConnection
    return sync_connections.SSLConnection if redis.ssl.enabled else sync_connections.Connection


class _FixedAddressClient(Redis):
    """Resends, on a new connection, a request that a demoted server rejected without executing."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        backoff = None
        while True:
            try:
                return super().execute_command(*args, **options)
            except exceptions.ResponseError as error:
                # The dedicated connection of `client()` may have state that a new one would lack.
                if self.connection and is_replica_rejection(error):
                    self.connection.disconnect()
                if self.connection or not is_command_unexecuted(args, error):
                    raise
                backoff = backoff or ResendBackoff()
                if (delay := backoff.get_next_delay()) is None:
                    raise
            time.sleep(delay)

    def pipeline(self, transaction: Any = True, shard_hint: Any = None) -> Pipeline:
        return _FixedAddressPipeline(
            self.connection_pool, self.response_callbacks, transaction, shard_hint
        )


class _FixedAddressPipeline(Pipeline):
    def execute(self, raise_on_error: bool = True) -> list[Any]:
        resender = PipelineResender(self)
        while True:
            try:
                replies = super().execute(raise_on_error=False)
            except exceptions.ResponseError as error:
                if (delay := resender.prepare_resend(error)) is None:
                    raise
            else:
                if (delay := resender.prepare_resend(replies)) is None:
                    if raise_on_error:
                        self.raise_first_error(resender.commands, replies)
                    return replies
            time.sleep(delay)


class _AtMostOnceCluster(RedisCluster):
    def pipeline(self, transaction: Any = None, shard_hint: Any = None) -> ClusterPipeline:
        """Return a pipeline that raises an error if a reply is lost.

        Even with retries disabled, redis-py's pipeline resends each command that received no
        reply, through `parent_execute_command`.
        """
        pipeline: ClusterPipeline = super().pipeline(transaction, shard_hint)
        execute_command = pipeline.parent_execute_command

        def execute_unless_reply_was_lost(*args: Any, **options: Any) -> Any:
            for command in get_queued_commands(pipeline):
                if isinstance(command.result, exceptions.ConnectionError | exceptions.TimeoutError):
                    request_topology_refresh(self)
                    raise command.result
            return execute_command(*args, **options)

        pipeline.parent_execute_command = execute_unless_reply_was_lost
        return pipeline
