"""One attempt of a transaction: WATCH, MGET, MULTI and EXEC, on a connection to the keys' server.

redis-py's pipelines are unsuitable. They report a lost reply as a conflict, although it must not be
retried. Its asyncio Cluster pipeline also blocks the event loop on a new thread for each command.
"""

from collections.abc import Callable
from typing import Any

import redis
import redis.asyncio
from redis.exceptions import AskError, ClusterCrossSlotError, ResponseError, TryAgainError

from lockframework.clients.demotion import is_replica_rejection
from lockframework.clients.redis_internals import create_cluster_node_pool
from lockframework.operations.effects import CallFunction, Operation
from lockframework.template.commands import Command


class WatchConflictError(Exception):
    """Nothing was written, and another attempt may succeed."""


class SlotMigrationError(WatchConflictError):
    """Nothing was written, because the keys' slot is moving to another node."""


class CrossSlotError(Exception):
    """Nothing was written, because a sharded endpoint stores the keys in different slots."""


class ReplicaRejectionError(Exception):
    """Nothing was written, because the server is a replica. `reply` is its error reply."""

    def __init__(self, reply: ResponseError) -> None:
        super().__init__(reply)
        self.reply = reply


def is_cross_slot_error(error: ResponseError) -> bool:
    """Return whether `error` is a CROSSSLOT reply, which some proxies prefix with ERR."""
    return isinstance(error, ClusterCrossSlotError) or str(error).startswith("CROSSSLOT")


def attempt_transaction(
    client: Any,
    keys: list[bytes],
    compute_writes: Callable[[list[bytes | None]], Operation[list[Command]]],
) -> Operation[None]:
    """Apply the writes that `compute_writes` derives from the values, or raise a conflict."""
    pool = yield from _get_connection_pool(client, keys[0])
    connection = yield CallFunction(pool.get_connection)
    try:
        values = yield from _send_commands(connection, ("WATCH", *keys), ("MGET", *keys))
        writes = yield from compute_writes(values)
        if not connection.is_connected:  # Sending would reconnect, without the WATCH.
            raise WatchConflictError
        replies = yield from _send_commands(connection, ("MULTI",), *writes, ("EXEC",))
    except GeneratorExit:  # A generator that is being closed cannot yield its clean-up.
        raise
    except BaseException:
        try:
            yield CallFunction(connection.disconnect)  # It may have a WATCH or unread replies.
        finally:
            yield CallFunction(pool.release, connection)
        raise
    yield CallFunction(pool.release, connection)
    if replies is None:
        raise WatchConflictError
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply


def _get_connection_pool(client: Any, key: bytes) -> Operation[Any]:
    if isinstance(client, redis.Redis | redis.asyncio.Redis):
        return client.connection_pool
    # This command follows redirects and failovers, which updates the client's slot map.
    yield CallFunction(client.exists, key)
    node = client.get_node_from_key(key)
    if isinstance(client, redis.RedisCluster):
        return client.get_redis_connection(node).connection_pool
    return create_cluster_node_pool(node)


def _send_commands(connection: Any, *commands: Command) -> Operation[Any]:
    """Send `commands` in one write, and return the reply to the last."""
    yield CallFunction(connection.send_packed_command, connection.pack_commands(commands))
    try:
        for _ in commands:
            reply = yield CallFunction(connection.read_response)
    except (AskError, TryAgainError) as error:  # MovedError is a subclass of AskError.
        raise SlotMigrationError from error
    except ResponseError as error:  # A rejection of any queued command discards the transaction.
        if is_cross_slot_error(error):
            raise CrossSlotError from error
        if is_replica_rejection(error):
            raise ReplicaRejectionError(error) from error
        raise
    return reply
