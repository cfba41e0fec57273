"""The operations of both templates. Each yields its client calls to a driver in `engine/`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from inspect import iscoroutine
from typing import Any

import redis
import redis.asyncio
from redis.crc import key_slot
from redis.exceptions import ResponseError

from lockframework.clients.demotion import ResendBackoff, is_replica_rejection
from lockframework.errors import StaleFence
from lockframework.operations.effects import CallFunction, Operation, sleep_until
from lockframework.template import commands
from lockframework.template.commands import Command
from lockframework.template.serializers import Serializer, deserialize_stored_value
from lockframework.template.transaction import Transaction, WriteQueue
from lockframework.template.watch import (
    CrossSlotError,
    ReplicaRejectionError,
    SlotMigrationError,
    WatchConflictError,
    attempt_transaction,
    is_cross_slot_error,
)
from lockframework.util import timing
from lockframework.util.clock import get_time
from lockframework.util.durations import Duration


class TemplateOperations:
    """Implements each template method for a blocking or an asyncio `client`."""

    def __init__(
        self,
        client: Any,
        key_serializer: Serializer,
        value_serializer: Serializer,
        prefix: str,
        fence_retention: Duration,
    ) -> None:
        self._client = client
        self._key_serializer = key_serializer
        self._value_serializer = value_serializer
        self._is_cluster = isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster)
        self._is_sharded_endpoint = False  # It is set when a single address replies CROSSSLOT.
        self._fenced_commands = commands.FencedCommandBuilder(
            prefix, fence_retention, self._is_cluster
        )

    def send_get(self, key: object) -> Any:
        """Return the client's result for GET, which is an awaitable under asyncio.

        It is not an operation, because a generator would make `get` slower than plain redis-py.
        """
        return self._client.execute_command("GET", self._key_serializer.serialize(key))

    def deserialize_value(self, key: object, data: bytes | None, as_type: object) -> object:
        """Return the value of the `data` that was read from `key`."""
        return deserialize_stored_value(self._value_serializer, key, data, as_type)

    def send_set(self, key: object, value: object, ttl: Duration | None) -> Any:
        """Return the client's result for SET, as `send_get` does."""
        encoded_key = self._key_serializer.serialize(key)
        data = self._value_serializer.serialize(value)
        return self._client.execute_command(*commands.build_set_command(encoded_key, data, ttl))

    def set_fenced_value(
        self, key: object, value: object, ttl: Duration | None, fence: int
    ) -> Operation[object]:
        """Implement `set` with a fence."""
        return self.run_fenced_command(key, fence, self._value_serializer.serialize(value), ttl)

    def set_if_absent(self, key: object, value: object, ttl: Duration | None) -> Operation[bool]:
        """Implement `set_if_absent`."""
        encoded_key = self._key_serializer.serialize(key)
        data = self._value_serializer.serialize(value)
        command = commands.build_set_command(encoded_key, data, ttl)
        return bool((yield CallFunction(self._client.execute_command, *command, b"NX")))

    def get_and_set(self, key: object, value: object, as_type: object) -> Operation[object]:
        """Implement `get_and_set`."""
        data = self._value_serializer.serialize(value)
        command = "GETSET", self._key_serializer.serialize(key), data
        previous_data = yield CallFunction(self._client.execute_command, *command)
        return self.deserialize_value(key, previous_data, as_type)

    def get_values(self, keys: Iterable[object], as_type: object) -> Operation[list[object]]:
        """Implement `multi_get`."""
        if not (key_list := _validate_key_list(keys)):
            return []
        encoded_keys = list(map(self._key_serializer.serialize, key_list))
        mget = self._client.mget_nonatomic if self._is_cluster else self._client.mget
        try:
            values = yield CallFunction(mget, encoded_keys)
        except ResponseError as error:
            if not is_cross_slot_error(error):
                raise
            data_by_key: dict[bytes, bytes | None] = {}
            for slot_keys, slot_values in (yield from self._send_per_slot("MGET", encoded_keys)):
                data_by_key.update(zip(slot_keys, slot_values, strict=True))
            values = [data_by_key[key] for key in encoded_keys]
        return [
            self.deserialize_value(key, data, as_type)
            for key, data in zip(key_list, values, strict=True)
        ]

    def increment_value(self, key: object, delta: float) -> Operation[float]:
        """Implement `increment`."""
        command = commands.build_increment_command(self._key_serializer.serialize(key), delta)
        new_value: float = yield CallFunction(self._client.execute_command, *command)
        return new_value

    def set_expiry(self, key: object, ttl: Duration) -> Operation[bool]:
        """Implement `expire`."""
        command = commands.build_expire_command(self._key_serializer.serialize(key), ttl)
        return bool((yield CallFunction(self._client.execute_command, *command)))

    def get_expiry(self, key: object) -> Operation[float | None]:
        """Implement `get_expire`."""
        command = "PTTL", self._key_serializer.serialize(key)
        ttl_ms: int = yield CallFunction(self._client.execute_command, *command)
        return {-2: None, -1: math.inf}.get(ttl_ms, ttl_ms / 1000)

    def has_key(self, key: object) -> Operation[bool]:
        """Implement `has_key`."""
        command = "EXISTS", self._key_serializer.serialize(key)
        return bool((yield CallFunction(self._client.execute_command, *command)))

    def delete_keys(self, keys: tuple[object, ...]) -> Operation[int]:
        """Implement `delete`."""
        if not keys:
            return 0
        encoded_keys = list(map(self._key_serializer.serialize, keys))
        try:
            return int((yield CallFunction(self._client.delete, *encoded_keys)))
        except ResponseError as error:
            if not is_cross_slot_error(error):
                raise
        return sum(count for _, count in (yield from self._send_per_slot("DEL", encoded_keys)))

    def run_transaction(
        self, keys: Iterable[object], change: Callable[[Transaction], object], attempts: int
    ) -> Operation[object]:
        """Implement `transaction`."""
        if not (key_list := _validate_key_list(keys)) or attempts < 1:
            raise ValueError("a transaction needs at least one key to watch and one attempt")
        watched_keys = list(map(self._key_serializer.serialize, key_list))
        self._require_single_slot(watched_keys)
        result, all_keys, backoff = None, watched_keys, ResendBackoff()

        def compute_writes(values: list[bytes | None]) -> Operation[list[Command]]:
            nonlocal result, all_keys
            watched_values, write_queue = dict(zip(watched_keys, values, strict=True)), WriteQueue()
            transaction = Transaction(
                watched_values, write_queue, self._key_serializer, self._value_serializer
            )
            result = yield CallFunction(change, transaction)
            if iscoroutine(result):
                result.close()
                raise TypeError("an async function needs the transaction of an AsyncRedisTemplate")
            writes = write_queue.close()
            all_keys = list(dict.fromkeys([*watched_keys, *(key for _, key, *_ in writes)]))
            self._require_single_slot(all_keys)
            return writes

        conflict_count = 0
        while conflict_count < attempts:
            try:
                yield from attempt_transaction(self._client, watched_keys, compute_writes)
                return result
            except ReplicaRejectionError as rejection:
                if (delay := backoff.get_next_delay()) is None:
                    raise rejection.reply from None
                yield sleep_until(get_time() + delay)
            except CrossSlotError:
                raise _create_cross_slot_error(all_keys) from None
            except SlotMigrationError:
                conflict_count += 1
                yield sleep_until(get_time() + timing.TRANSIENT_RETRY_DELAY)
            except WatchConflictError:
                conflict_count += 1
        raise redis.WatchError(
            f"{key_list!r} changed or moved during each of {attempts} attempts; nothing was written"
        )

    def run_fenced_command(
        self, key: object, fence: int, data: bytes | None = None, ttl: Duration | None = None
    ) -> Operation[bytes | None]:
        """Write `data`, or read if it is None. Raise StaleFence if `fence` is too low."""
        encoded_key = self._key_serializer.serialize(key)
        max_fence, stored_data = yield from self._send_fenced_command(encoded_key, fence, data, ttl)
        if int(max_fence) != fence:
            raise StaleFence(
                f"{key!r} was rejected: fence {fence} is older than {int(max_fence)}, which has "
                "used it since. Acquire the lock again, and restart from the current value."
            )
        return stored_data

    def _send_fenced_command(
        self, key: bytes, fence: int, data: bytes | None, ttl: Duration | None
    ) -> Operation[tuple[bytes, bytes | None]]:
        """Send the script, and send it again after a rejection that precedes its first write."""
        backoff = ResendBackoff()
        while True:
            is_sharded = self._is_sharded_endpoint
            command = self._fenced_commands.build_command(key, fence, data, ttl, is_sharded)
            try:
                reply: tuple[bytes, bytes | None] = yield CallFunction(
                    self._client.execute_command, *command
                )
                return reply
            except ResponseError as error:
                if is_cross_slot_error(error):
                    if is_sharded:
                        raise ResponseError(
                            f"the server hashes {key!r} and its highest-fence key to different "
                            "slots: give the database the standard hashing policy of Redis Cluster"
                        ) from error
                    self._is_sharded_endpoint = True
                elif (
                    is_replica_rejection(error) and (delay := backoff.get_next_delay()) is not None
                ):
                    yield sleep_until(get_time() + delay)
                else:
                    raise

    def _send_per_slot(
        self, command_name: str, keys: list[bytes]
    ) -> Operation[list[tuple[list[bytes], Any]]]:
        """Send one command per slot in one round trip. Return the keys and the reply of each."""
        keys_by_slot = defaultdict(list)
        for key in keys:
            keys_by_slot[key_slot(key)].append(key)
        pipeline = self._client.pipeline(transaction=False)
        for slot_keys in keys_by_slot.values():
            pipeline.execute_command(command_name, *slot_keys)
        replies = yield CallFunction(pipeline.execute)
        return list(zip(keys_by_slot.values(), replies, strict=True))

    def _require_single_slot(self, keys: list[bytes]) -> None:
        if self._is_cluster and len(set(map(key_slot, keys))) > 1:
            raise _create_cross_slot_error(keys)


def _create_cross_slot_error(keys: list[bytes]) -> ValueError:
    return ValueError(
        f"in a Cluster or a sharded database, a transaction's keys must share a slot, but {keys!r} "
        'do not: give them one hash tag, as in "{order:7}:items" and "{order:7}:total"'
    )


def _validate_key_list(keys: Iterable[object]) -> list[object]:
    if isinstance(keys, str | bytes):
        raise TypeError(f"pass a list of keys, such as [{keys!r}]")
    return list(keys)
