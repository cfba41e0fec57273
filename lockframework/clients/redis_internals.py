"""Every use of a private redis-py name, whether it is read, called or overridden.

A redis-py release can rename any of them, so pyproject.toml gives the dependency an upper bound,
and tests/clients/test_redis_internals.py checks that each name exists.
"""

import asyncio
import socket
from collections.abc import Mapping
from typing import Any

import redis.asyncio.cluster
import redis.asyncio.connection
import redis.cluster
from redis.asyncio.cluster import ClusterNode
from redis.connection import AbstractConnection, ConnectionPool

from lockframework.clients.tls import get_ssl_context, start_tls
from lockframework.config import SslSettings


def get_connection_socket(connection: AbstractConnection) -> socket.socket:
    """Return the socket of a connected `connection`."""
    connected_socket: socket.socket | None = connection._get_socket()
    assert connected_socket
    return connected_socket


def set_connection_socket(connection: Any, new_socket: socket.socket) -> None:
    """Replace the socket of a synchronous `connection` that has not sent a command yet."""
    connection._sock = new_socket


def get_stream_writer(
    connection: redis.asyncio.connection.AbstractConnection,
) -> asyncio.StreamWriter:
    """Return the stream writer of a connected asyncio `connection`."""
    assert connection._writer
    return connection._writer


def reset_pool_if_forked(pool: ConnectionPool) -> None:
    """Call `pool.reset()` if this process is a forked child that has not yet used `pool`."""
    pool._checkpid()


def get_queued_commands(
    pipeline: redis.cluster.ClusterPipeline,
) -> list[redis.cluster.PipelineCommand]:
    """Return the commands of a Cluster `pipeline`, each with its result so far."""
    commands: list[redis.cluster.PipelineCommand] = pipeline._execution_strategy.command_queue
    return commands


def request_topology_refresh(client: redis.cluster.RedisCluster) -> None:
    """Make a synchronous Cluster `client` reload its slot map before a later command."""
    client.nodes_manager._request_refresh()


def create_cluster_node_pool(node: ClusterNode) -> object:
    """Return an object with a connection pool's interface for an asyncio Cluster node."""
    return redis.asyncio.cluster._ClusterNodePoolAdapter(node)


async def close_cluster_nodes(client: redis.asyncio.cluster.RedisCluster) -> None:
    """Close the connections of an asyncio Cluster `client` to all nodes, startup nodes included."""
    await client.nodes_manager._aclose_all()


class TlsConnection(redis.SSLConnection):
    """A synchronous connection that uses the context of `ssl_settings`.

    It ignores `connection_class`, so that a pool and a connection accept the same options.
    """

    def __init__(
        self, *, ssl_settings: SslSettings, connection_class: object = None, **options: Any
    ) -> None:
        self.ssl_settings = ssl_settings
        super().__init__(**options)

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> socket.socket:
        return start_tls(self.ssl_settings, sock, self)


class AsyncTlsConnection(redis.asyncio.SSLConnection):
    """An asyncio connection that uses the context of `ssl_settings`."""

    def __init__(self, *, ssl_settings: SslSettings, **options: Any) -> None:
        self.ssl_settings = ssl_settings
        super().__init__(**options)

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {
            **super()._connection_arguments(),
            "ssl": get_ssl_context(self.ssl_settings),
            "server_hostname": self.ssl_settings.server_name or self.host,
        }


class AsyncClusterWithNodeHook(redis.asyncio.cluster.RedisCluster):
    """An asyncio Cluster client whose subclasses can override `execute_on_node`."""

    async def execute_on_node(self, node: ClusterNode, *args: Any, **options: Any) -> Any:
        """Send one command to `node` and follow redirects. Pipelines do not use this method."""
        return await super()._execute_command(node, *args, **options)

    async def _execute_command(self, target_node: ClusterNode, *args: Any, **options: Any) -> Any:
        return await self.execute_on_node(target_node, *args, **options)
