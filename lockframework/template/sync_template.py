"""`RedisTemplate`. `async_template.py` runs the same operations with the asyncio driver."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar, cast, overload

from redis import Redis, RedisCluster

from lockframework.engine.sync_driver import run_sync
from lockframework.template.operations import TemplateOperations
from lockframework.template.serializers import Serializer
from lockframework.template.transaction import Transaction
from lockframework.util.durations import Duration

T = TypeVar("T")


class RedisTemplate:
    """Reads and writes values through a pair of serializers, like Spring's RedisTemplate.

    Every method propagates redis-py's exceptions. A method that returns a stored value raises
    ValueError if the value cannot be deserialized or does not match `as_type`.

    Args:
        client: A blocking redis-py client that does not decode responses.
        key_serializer: Converts keys to bytes.
        value_serializer: Converts values to bytes and back.
        prefix: The prefix of the keys that store the highest fence of each fenced key.
        fence_retention: How long a highest fence outlives its value's ttl, as seconds or a
            timedelta. `math.inf` means no expiry.
    """

    def __init__(
        self,
        client: Redis | RedisCluster,
        key_serializer: Serializer,
        value_serializer: Serializer,
        *,
        prefix: str = "lock:",
        fence_retention: Duration = timedelta(days=7),
    ) -> None:
        self._operations = TemplateOperations(
            client, key_serializer, value_serializer, prefix, fence_retention
        )

    @overload
    def get(self, key: object, as_type: type[T], *, fence: int | None = None) -> T | None: ...
    @overload
    def get(self, key: object, as_type: object = None, *, fence: int | None = None) -> object: ...
    def get(self, key: object, as_type: object = None, *, fence: int | None = None) -> object:
        """Return the value of `key`, or None if it has none.

        Args:
            key: The key to read.
            as_type: If given, the value is validated and converted to this type.
            fence: If given, a call with a lower fence can no longer read or write `key`.

        Raises:
            StaleFence: A higher fence has already used `key`.
        """
        if fence is None:
            data = self._operations.send_get(key)
        else:
            data = run_sync(self._operations.run_fenced_command(key, fence))
        return self._operations.deserialize_value(key, data, as_type)

    def set(
        self, key: object, value: object, ttl: Duration | None = None, *, fence: int | None = None
    ) -> None:
        """Store `value` at `key`.

        Args:
            key: The key to write.
            value: The value to serialize.
            ttl: The expiry, as seconds or a timedelta. None means no expiry.
            fence: If given, a call with a lower fence can no longer read or write `key`.

        Raises:
            StaleFence: A higher fence has already used `key`. Nothing was written.
        """
        if fence is None:
            self._operations.send_set(key, value, ttl)
        else:
            run_sync(self._operations.set_fenced_value(key, value, ttl, fence))

    def set_if_absent(self, key: object, value: object, ttl: Duration | None = None) -> bool:
        """Store `value` and its expiry in one command, unless `key` exists.

        Args:
            key: The key to write.
            value: The value to serialize.
            ttl: The expiry, as seconds or a timedelta. None means no expiry.

        Returns:
            Whether the value was stored.
        """
        return run_sync(self._operations.set_if_absent(key, value, ttl))

    @overload
    def get_and_set(self, key: object, value: object, as_type: type[T]) -> T | None: ...
    @overload
    def get_and_set(self, key: object, value: object, as_type: object = None) -> object: ...
    def get_and_set(self, key: object, value: object, as_type: object = None) -> object:
        """Store `value` with no expiry, and return the previous value or None.

        Args:
            key: The key to write.
            value: The value to serialize.
            as_type: If given, the previous value is validated and converted to this type.
        """
        return run_sync(self._operations.get_and_set(key, value, as_type))

    @overload
    def multi_get(self, keys: Iterable[object], as_type: type[T]) -> list[T | None]: ...
    @overload
    def multi_get(self, keys: Iterable[object], as_type: object = None) -> list[object]: ...
    def multi_get(self, keys: Iterable[object], as_type: object = None) -> Sequence[object]:
        """Return the values of `keys` in order, with None for each missing key.

        Args:
            keys: The keys to read. On a sharded server, each slot is read with a separate command.
            as_type: If given, each value is validated and converted to this type.
        """
        return run_sync(self._operations.get_values(keys, as_type))

    @overload
    def increment(self, key: object, delta: int = 1) -> int: ...
    @overload
    def increment(self, key: object, delta: float) -> float: ...
    def increment(self, key: object, delta: float = 1) -> float:
        """Add to a number, and return the sum. A missing key counts as 0.

        Args:
            key: The key of the number.
            delta: The int or float to add.
        """
        return run_sync(self._operations.increment_value(key, delta))

    def expire(self, key: object, ttl: Duration) -> bool:
        """Change the expiry of `key`.

        Args:
            key: The key to change.
            ttl: Seconds or a timedelta. `math.inf` removes the expiry.

        Returns:
            False if the key is missing, or had no expiry to remove.
        """
        return run_sync(self._operations.set_expiry(key, ttl))

    def get_expire(self, key: object) -> float | None:
        """Return the seconds until `key` expires: `math.inf` for no expiry, None for no key."""
        return run_sync(self._operations.get_expiry(key))

    def has_key(self, key: object) -> bool:
        """Return whether `key` exists."""
        return run_sync(self._operations.has_key(key))

    def delete(self, *keys: object) -> int:
        """Delete `keys`, and return how many of them existed."""
        return run_sync(self._operations.delete_keys(keys))

    def transaction(
        self, keys: Iterable[object], change: Callable[[Transaction], T], *, attempts: int = 1000
    ) -> T:
        """Read `keys`, call `change`, and apply its writes together if no key has changed.

        Args:
            keys: The keys to watch. On a sharded server, they and the written keys must share a
                slot.
            change: Receives a `Transaction`. It is called again after each conflict.
            attempts: The maximum number of attempts.

        Returns:
            The result of the last call of `change`.

        Raises:
            redis.WatchError: Every attempt had a conflict. Nothing was written.
        """
        return cast(T, run_sync(self._operations.run_transaction(keys, change, attempts)))
