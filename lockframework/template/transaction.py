"""The object that a transaction's function receives."""

from typing import TypeVar, overload

from lockframework.template import commands
from lockframework.template.commands import Command
from lockframework.template.serializers import Serializer, deserialize_stored_value
from lockframework.util.durations import Duration

T = TypeVar("T")


class WriteQueue:
    """The writes of one attempt of a transaction."""

    def __init__(self) -> None:
        self._commands: list[Command] = []
        self._is_closed = False

    def add_command(self, command: Command) -> None:
        """Append `command`. Raise ValueError if the transaction's function has returned."""
        if self._is_closed:
            raise ValueError("this transaction is over: write inside its function")
        self._commands.append(command)

    def close(self) -> list[Command]:
        """Reject further writes, and return the queued ones."""
        self._is_closed = True
        return self._commands


class Transaction:
    """Reads the watched values, and queues writes that are applied together afterwards.

    It does no I/O, so its methods are never awaited. A write after the transaction's function has
    returned raises ValueError.
    """

    def __init__(
        self,
        watched_values: dict[bytes, bytes | None],
        write_queue: WriteQueue,
        key_serializer: Serializer,
        value_serializer: Serializer,
    ) -> None:
        self._watched_values = watched_values
        self._write_queue = write_queue
        self._key_serializer = key_serializer
        self._value_serializer = value_serializer

    @overload
    def get(self, key: object, as_type: type[T]) -> T | None: ...
    @overload
    def get(self, key: object, as_type: object = None) -> object: ...
    def get(self, key: object, as_type: object = None) -> object:
        """Return the value of a watched key at the start of this attempt, or None if it had none.

        Args:
            key: One of the transaction's `keys`.
            as_type: If given, the value is validated and converted to this type.

        Raises:
            ValueError: `key` is not watched, or its value cannot be deserialized.
        """
        if (encoded_key := self._key_serializer.serialize(key)) not in self._watched_values:
            raise ValueError(f"{key!r} is not watched: add it to the transaction's keys to read it")
        return deserialize_stored_value(
            self._value_serializer, key, self._watched_values[encoded_key], as_type
        )

    def set(self, key: object, value: object, ttl: Duration | None = None) -> None:
        """Queue a write of `value`.

        Args:
            key: The key to write.
            value: The value to serialize.
            ttl: The expiry, as seconds or a timedelta. None means no expiry.
        """
        encoded_key = self._key_serializer.serialize(key)
        data = self._value_serializer.serialize(value)
        self._write_queue.add_command(commands.build_set_command(encoded_key, data, ttl))

    def increment(self, key: object, delta: float = 1) -> None:
        """Queue an addition to a number. A missing key counts as 0.

        Args:
            key: The key of the number.
            delta: The int or float to add.
        """
        encoded_key = self._key_serializer.serialize(key)
        self._write_queue.add_command(commands.build_increment_command(encoded_key, delta))

    def expire(self, key: object, ttl: Duration) -> None:
        """Queue a change of a key's expiry.

        Args:
            key: The key to change.
            ttl: Seconds or a timedelta. `math.inf` removes the expiry.
        """
        encoded_key = self._key_serializer.serialize(key)
        self._write_queue.add_command(commands.build_expire_command(encoded_key, ttl))

    def delete(self, *keys: object) -> None:
        """Queue a deletion.

        Args:
            *keys: The keys to delete.
        """
        for key in keys:
            self._write_queue.add_command(("DEL", self._key_serializer.serialize(key)))
