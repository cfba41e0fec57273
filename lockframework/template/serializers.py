"""The serializers that convert a template's keys and values to bytes and back."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar, overload

from lockframework.template.json_reader import JsonReader, validate_as_type
from lockframework.template.json_writer import JsonWriter

T = TypeVar("T")

_JAVA_SERIALIZATION_MAGIC = b"\xac\xed"
_JAVA_SERIALIZATION_MESSAGE = (
    "the value is in Java's binary format; configure the Java RedisTemplate with a JSON value "
    "serializer"
)


class Serializer(Protocol):
    """The interface of a template's key serializer and value serializer.

    Any class with these two methods is a serializer. It does not have to inherit from this class.
    """

    # `value` and `as_type` are `Any` so that an implementation can declare narrower types, as in
    # `serialize(self, value: Order)`. With `object`, type checkers would reject such a class.

    def serialize(self, value: Any, /) -> bytes:
        """Convert a key or a value to bytes.

        Args:
            value: The key or value that was passed to the template.

        Returns:
            The bytes to store in Redis.
        """

    def deserialize(self, data: bytes, as_type: Any = None, /) -> object:
        """Convert stored bytes to a value.

        Args:
            data: The bytes that Redis returned.
            as_type: The `as_type` argument that was passed to the template, or None.

        Returns:
            The value.

        Raises:
            ValueError: `data` is malformed, or is not valid for `as_type`.
        """


class StringSerializer:
    """Stores strings as UTF-8, like Spring's `StringRedisSerializer`."""

    def serialize(self, value: str, /) -> bytes:
        """Encode a string as UTF-8.

        Args:
            value: The string to store.

        Returns:
            The encoded string, without quotes.

        Raises:
            TypeError: `value` is not a str.
        """
        if not isinstance(value, str):
            raise TypeError(f"expected a str, not {type(value).__name__}")
        return value.encode()

    @overload
    def deserialize(self, data: bytes, as_type: type[T], /) -> T | None: ...

    @overload
    def deserialize(self, data: bytes, as_type: object = None, /) -> object: ...

    def deserialize(self, data: bytes, as_type: object = None, /) -> object:
        """Decode UTF-8 data.

        Args:
            data: The bytes that Redis returned.
            as_type: A type annotation, such as `int`, to which pydantic converts the string.

        Returns:
            The converted value, or the string if `as_type` is None.

        Raises:
            ValueError: `data` is not UTF-8, or is not valid for `as_type`.
        """
        return data.decode() if as_type is None else validate_as_type(data.decode(), as_type)


class JsonSerializer:
    """Stores values as JSON, like Spring's `Jackson2JsonRedisSerializer` with default typing.

    Args:
        typed: Whether to write Jackson's class names, as in `["java.util.ArrayList", [1]]`. If
            false, plain JSON is written. Both formats are read with either setting.
        classes: The Java class name of each dataclass, pydantic model or enum that is shared with
            Java, such as `{Order: "com.shop.Order"}`.

    Raises:
        TypeError: `classes` does not map classes to strings.
        ValueError: A name in `classes` is not a valid Java class name.
    """

    def __init__(self, typed: bool = True, classes: Mapping[type, str] | None = None) -> None:
        java_name_by_class = dict(classes or {})
        for cls, java_name in java_name_by_class.items():
            if not isinstance(cls, type) or not isinstance(java_name, str):
                raise TypeError('classes maps a class to its Java name: {Order: "com.shop.Order"}')
            if not all(part.isidentifier() for part in java_name.replace("$", "_").split(".")):
                raise ValueError(f"classes[{cls.__name__}]={java_name!r} is not a Java class name")
        self._is_typed = typed
        self._writer = JsonWriter(typed, java_name_by_class)
        self._reader = JsonReader(typed, java_name_by_class)

    def serialize(self, value: object, /) -> bytes:
        """Encode a value as JSON.

        Args:
            value: The value to store. Besides the JSON types, it may contain dataclasses, pydantic
                models, enums, sets, tuples, bytes, decimals, UUIDs, dates and times.

        Returns:
            The JSON text as UTF-8. If `typed` is true, None is stored as empty bytes, as in Spring.

        Raises:
            TypeError: `value` contains an unsupported type or mapping key.
            ValueError: `value` is nested more than 64 levels deep or contains itself, two keys of
                a mapping have the same text, or a Decimal is not finite or is out of range.
        """
        if value is None and self._is_typed:
            return b""
        text = self._writer.write_value(value)
        if not self._is_typed and text.startswith('["'):
            first_item = text[2 : text.index('"', 2)]
            # A leading space is valid JSON, and stops the reader from treating this plain array as
            # a type wrapper.
            text = f" {text}" if self._reader.is_java_class_name(first_item) else text
        # "backslashreplace" affects only unpaired surrogates, and produces their JSON escapes.
        return text.encode("utf-8", "backslashreplace")

    @overload
    def deserialize(self, data: bytes, as_type: type[T], /) -> T | None: ...

    @overload
    def deserialize(self, data: bytes, as_type: object = None, /) -> object: ...

    def deserialize(self, data: bytes, as_type: object = None, /) -> object:
        """Decode JSON, with or without Jackson's class names.

        A class name in `data` never causes an import. An instance of an application class is
        created only if `as_type` refers to that class.

        Args:
            data: The bytes that Redis returned.
            as_type: A type annotation, such as `Order` or `list[int]`, to which pydantic converts
                the value. If it is None, JSON objects are returned as dicts.

        Returns:
            The value, or None if `data` is empty or JSON null.

        Raises:
            ValueError: `data` is malformed, is nested more than 64 levels deep, or is not valid
                for `as_type`.
        """
        return self._reader.read_value(data, as_type) if data else None


def deserialize_stored_value(
    serializer: Serializer, key: Any, data: bytes | None, as_type: Any
) -> Any:
    """Deserialize the `data` that was read from `key`, or return None if `data` is None.

    A ValueError from `serializer` is raised again with `key` in its message.
    """
    if data is None:
        return None
    try:
        return serializer.deserialize(data, as_type)
    except ValueError as error:
        is_java_serialized = data.startswith(_JAVA_SERIALIZATION_MAGIC)
        reason = _JAVA_SERIALIZATION_MESSAGE if is_java_serialized else error
        raise ValueError(f"{type(serializer).__name__} cannot read {key!r}: {reason}") from error
