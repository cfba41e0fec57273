"""Parses JSON text, with or without Jackson's type wrappers, into Python values.

A class name in the data can only select a converter from this module or one of the classes in the
caller's `as_type`. It is never imported or looked up anywhere else.
"""

from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from json import JSONDecoder
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import from_json

from lockframework.template.jackson import (
    CLASS_NAME_PATTERN,
    EPOCH,
    MAX_DEPTH,
    MAX_DEPTH_MESSAGE,
    MILLISECOND,
    parse_bounded_decimal,
)
from lockframework.template.type_hints import ANY_TYPE, DeclaredTypes, get_declared_types


def _parse_datetime(payload: Any) -> datetime:
    if isinstance(payload, list):  # JavaTimeModule writes the fields from year to nanosecond.
        return datetime(*payload[:6]).replace(microsecond=sum(payload[6:]) // 1000)
    if isinstance(payload, str):
        return datetime.fromisoformat(payload)
    return EPOCH + int(payload) * MILLISECOND


def _parse_date(payload: Any) -> date:
    return date(*payload) if isinstance(payload, list) else date.fromisoformat(payload)


def _decode_base64(payload: Any) -> bytes:
    return b64decode(payload, validate=True)


_CONVERTER_BY_JAVA_NAME: dict[str, Callable[[Any], Any]] = {
    "[B": _decode_base64,
    "java.lang.Double": float,
    "java.lang.Float": float,
    "java.math.BigDecimal": parse_bounded_decimal,
    "java.sql.Timestamp": _parse_datetime,
    "java.time.LocalDate": _parse_date,
    "java.time.LocalDateTime": _parse_datetime,
    "java.util.Date": _parse_datetime,
    "java.util.UUID": UUID,
}

# Conversions that pydantic would get wrong or reject: (JSON type, declared type, converter).
_DECLARED_TYPE_CONVERSIONS: list[tuple[type, type, Callable[[Any], Any]]] = [
    (str, bytes, _decode_base64),
    (int, datetime, _parse_datetime),
    (list, datetime, _parse_datetime),
    (list, date, _parse_date),
]

# A parsed node of any other type is already the final value, unless a declared type applies to it.
_TYPES_NEEDING_CONVERSION = frozenset({list, dict, Decimal})
_COMMON_JAVA_NAMES = {"java.util.ArrayList", "java.util.HashMap", "java.util.LinkedHashMap"}

# This parser is two to three times slower than pydantic's. It preserves every digit of a number,
# and accepts the unpaired surrogates that Java's substring() can produce.
_parse_json_losslessly = JSONDecoder(parse_float=parse_bounded_decimal).decode


class JsonReader:
    """Converts stored JSON to Python values.

    Args:
        is_typed: Whether to recognize type wrappers in all data. If false, they are recognized
            only in data whose top-level value is a type wrapper.
        java_name_by_class: The Java class names of the application's records and enums.
    """

    def __init__(self, is_typed: bool, java_name_by_class: Mapping[type, str]) -> None:
        self._is_typed = is_typed
        self._java_name_by_class = java_name_by_class
        # A set lookup is faster than matching CLASS_NAME_PATTERN.
        self._known_java_names = _COMMON_JAVA_NAMES.union(java_name_by_class.values())

    def read_value(self, data: bytes, as_type: Any) -> Any:
        """Parse `data`, and validate the result as `as_type` unless that is None."""
        text = data.decode()
        try:
            if as_type is not None or "BigDecimal" in text or "\\u" in text:
                node = _parse_json_losslessly(text)
            else:
                node = from_json(data)
            is_typed = self._is_typed or (text.startswith("[") and self._is_type_wrapper(node))
            if as_type is None:
                return self._convert_node(node, ANY_TYPE, is_typed, 0)
            value = self._convert_node(node, get_declared_types(as_type), is_typed, 0)
        except RecursionError:
            raise ValueError(MAX_DEPTH_MESSAGE) from None
        except ArithmeticError as error:
            raise ValueError("a number in the value is out of range") from error
        return None if value is None else validate_as_type(value, as_type)

    def is_java_class_name(self, text: str) -> bool:
        """Return whether `text` is a known Java class name or has the form of one."""
        return text in self._known_java_names or CLASS_NAME_PATTERN.fullmatch(text) is not None

    def _is_type_wrapper(self, node: Any) -> bool:
        return len(node) == 2 and type(node[0]) is str and self.is_java_class_name(node[0])

    def _convert_node(self, node: Any, declared: DeclaredTypes, is_typed: bool, depth: int) -> Any:
        """Convert a parsed node and its members. Lists and dicts are modified in place."""
        java_name = ""
        if is_typed and type(node) is list and self._is_type_wrapper(node):
            # Unwrap only once: the payload may be a list that resembles a type wrapper.
            java_name, node = node
            if java_name in _CONVERTER_BY_JAVA_NAME:
                return _apply_converter(_CONVERTER_BY_JAVA_NAME[java_name], node, java_name)
        if declared.classes:
            return self._convert_declared_node(node, java_name, declared, is_typed, depth)
        if type(node) is dict:
            members: Any = node.items()
        elif type(node) is list:
            members = enumerate(node)
        else:
            return float(node) if type(node) is Decimal else node
        if depth >= MAX_DEPTH:
            raise ValueError(MAX_DEPTH_MESSAGE)
        for key_or_index, member in members:
            if type(member) in _TYPES_NEEDING_CONVERSION:
                node[key_or_index] = self._convert_node(member, ANY_TYPE, is_typed, depth + 1)
        if "Set" in java_name and java_name.startswith("java.util."):
            return _convert_to_set(node)
        return node

    def _convert_declared_node(
        self, node: Any, java_name: str, declared: DeclaredTypes, is_typed: bool, depth: int
    ) -> Any:
        """Convert `node` to a form that pydantic can validate as one of the declared types."""
        node_type, classes = type(node), declared.classes
        for json_type, declared_type, converter in _DECLARED_TYPE_CONVERSIONS:
            if node_type is json_type and declared_type in classes and json_type not in classes:
                return _apply_converter(converter, node, declared_type.__name__)
        if node_type is Decimal:
            return node if Decimal in classes and float not in classes else float(node)
        if node_type is str:
            return self._resolve_enum_name(node, declared)
        if node_type is not list and node_type is not dict:
            return node
        if depth >= MAX_DEPTH:
            raise ValueError(MAX_DEPTH_MESSAGE)
        for key_or_index, member in enumerate(node) if node_type is list else node.items():
            member_types = declared.get_member_types(key_or_index)
            if (
                type(member) in _TYPES_NEEDING_CONVERSION
                or type(member) not in member_types.classes
            ):
                node[key_or_index] = self._convert_node(member, member_types, is_typed, depth + 1)
        return node if node_type is list else self._convert_object(node, java_name, declared)

    def _resolve_enum_name(self, text: str, declared: DeclaredTypes) -> Any:
        """Return the member named `text` of a declared enum that has a Java name, or `text`."""
        for cls in declared.classes:
            if (
                cls in self._java_name_by_class
                and issubclass(cls, Enum)
                and text in cls.__members__
            ):
                return cls[text]
        return text

    def _convert_object(
        self, members: dict[str, Any], java_name: str, declared: DeclaredTypes
    ) -> Any:
        """Convert the keys of a JSON object, and select its class if several are declared."""
        if declared.field_name_by_alias:
            members = {
                declared.field_name_by_alias.get(key, key): member
                for key, member in members.items()
            }
        if declared.key_types.classes:
            return {
                self._resolve_enum_name(key, declared.key_types): member
                for key, member in members.items()
            }
        if not declared.has_single_type:
            # Only the Java name distinguishes two classes that have the same fields.
            for cls in declared.classes:
                if self._java_name_by_class.get(cls) == java_name:
                    return validate_as_type(members, cls)
        return members


def validate_as_type(value: Any, as_type: Any) -> Any:
    """Return `value` validated and converted by pydantic as the annotation `as_type`."""
    # Strict mode is off even for a strict model, because JSON has no UUID or tuple type.
    return _get_adapter(as_type).validate_python(value, strict=False, by_alias=True, by_name=True)


@lru_cache(maxsize=1024)
def _get_adapter(as_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(as_type)


def _apply_converter(converter: Callable[[Any], Any], payload: Any, type_name: str) -> Any:
    try:
        return converter(payload)
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"the value contains a malformed {type_name}") from error


def _convert_to_set(items: Any) -> Any:
    """Return `items` as a set, or unchanged if they are unhashable or equal, like 1 and 1.0."""
    with suppress(TypeError):
        if type(items) is list and len(unique_items := set(items)) == len(items):
            return unique_items
    return items
