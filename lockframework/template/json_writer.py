"""Writes Python values as JSON text, with or without Jackson's type wrappers.

In this module, a record is an instance of a dataclass or of a pydantic model.
"""

from base64 import b64encode
from collections import deque
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from json.encoder import encode_basestring as quote_string
from math import isfinite, isnan
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, RootModel
from pydantic_core import to_jsonable_python

from lockframework.template.jackson import (
    EPOCH,
    MAX_DEPTH,
    MAX_DEPTH_MESSAGE,
    MILLISECOND,
    parse_bounded_decimal,
)
from lockframework.template.type_hints import ANY_TYPE, DeclaredTypes, get_declared_types

_COLLECTION_TYPES = (list, tuple, Set, deque)
_TYPES_STORED_AS_STRINGS = (time, timedelta, PurePath, AnyUrl, IPv4Address, IPv6Address)
_DEPTH_OR_CYCLE_MESSAGE = f"{MAX_DEPTH_MESSAGE}, or contains itself"


class JsonWriter:
    """Converts Python values to JSON text.

    The `json` module is not used, because it cannot write a Decimal as an exact number.

    Args:
        is_typed: Whether to write type wrappers.
        java_name_by_class: The Java class names of the application's records and enums.
    """

    def __init__(self, is_typed: bool, java_name_by_class: Mapping[type, str]) -> None:
        self._is_typed = is_typed
        self._java_name_by_class = java_name_by_class

    def write_value(self, value: Any, declared: DeclaredTypes = ANY_TYPE, depth: int = 0) -> str:
        """Return the JSON text of `value`, which is nested `depth` levels deep."""
        cls = type(value)
        if cls is str:
            return quote_string(value)
        if cls is int:
            if -(2**31) <= value < 2**31:
                return str(value)
            if not -(2**63) <= value < 2**63:
                return self._wrap_payload("java.math.BigInteger", str(value))
            if not depth:  # As in Java, a top-level Long has no wrapper, so INCRBY works on it.
                return str(value)
            return self._wrap_final_class("java.lang.Long", str(value), declared)
        if cls is float and isfinite(value):
            return repr(value)
        if cls is bool:
            return "true" if value else "false"
        if value is None:
            return "null"
        if cls is dict:
            payload = self._write_object(value, declared, depth)
            return self._wrap_payload("java.util.LinkedHashMap", payload)
        if cls is list:
            payload = self._write_array(value, declared, depth)
            return self._wrap_payload("java.util.ArrayList", payload)
        if _is_record(value):
            return self._write_record(value, declared, depth)
        return self._write_other_type(value, declared, depth)

    def _wrap_payload(self, java_name: str, payload: str) -> str:
        return f'["{java_name}",{payload}]' if self._is_typed else payload

    def _wrap_final_class(self, java_name: str, payload: str, declared: DeclaredTypes) -> str:
        """Wrap the payload of a final Java class, unless the field's type determines the class.

        Jackson rejects a type wrapper in a field whose declared type is final.
        """
        return payload if declared.has_single_type else self._wrap_payload(java_name, payload)

    def _write_object(self, members: Mapping[Any, Any], declared: DeclaredTypes, depth: int) -> str:
        if depth >= MAX_DEPTH:
            raise ValueError(_DEPTH_OR_CYCLE_MESSAGE)
        parts = []
        for key, member in members.items():
            if type(key) is not str:
                return self._write_object(self._convert_keys_to_strings(members), declared, depth)
            member_types = ANY_TYPE if declared is ANY_TYPE else declared.get_member_types(key)
            parts.append(f"{quote_string(key)}:{self.write_value(member, member_types, depth + 1)}")
        return f"{{{','.join(parts)}}}"

    def _write_array(self, items: Any, declared: DeclaredTypes, depth: int) -> str:
        if depth >= MAX_DEPTH:
            raise ValueError(_DEPTH_OR_CYCLE_MESSAGE)
        parts = []
        for index, item in enumerate(items):
            item_types = ANY_TYPE if declared is ANY_TYPE else declared.get_member_types(index)
            parts.append(self.write_value(item, item_types, depth + 1))
        return f"[{','.join(parts)}]"

    def _convert_keys_to_strings(self, members: Mapping[Any, Any]) -> dict[str, Any]:
        converted = {}
        for key, member in members.items():
            scalar_key = self._convert_enum_key(key) if isinstance(key, Enum) else key
            if isinstance(scalar_key, bool) or not isinstance(scalar_key, str | int | UUID):
                raise TypeError(f"a {type(key).__name__} cannot be a JSON key; convert it to str")
            if str(scalar_key) in converted:
                raise ValueError(
                    f"two keys of one mapping would both be stored as {str(scalar_key)!r}"
                )
            converted[str(scalar_key)] = member
        return converted

    def _convert_enum_key(self, member: Enum) -> Any:
        # Jackson identifies an enum constant by name, and would read a number as an ordinal.
        return member.name if type(member) in self._java_name_by_class else member.value

    def _write_record(self, record: Any, declared: DeclaredTypes, depth: int) -> str:
        cls: type = type(record)
        members = _dump_record_fields(record)
        if not isinstance(members, dict) or isinstance(record, RootModel):
            return self.write_value(members, declared, depth)
        if cls not in self._java_name_by_class:
            return self.write_value(members, ANY_TYPE, depth)
        payload = self._write_object(members, get_declared_types(cls), depth)
        if getattr(cls, "__final__", False):
            return self._wrap_final_class(self._java_name_by_class[cls], payload, declared)
        return self._wrap_payload(self._java_name_by_class[cls], payload)

    def _write_other_type(self, value: Any, declared: DeclaredTypes, depth: int) -> str:
        """Write a value that is neither a record nor exactly one of the JSON types."""
        match value:
            case Enum() if type(value) in self._java_name_by_class:
                java_name = self._java_name_by_class[type(value)]
                return self._wrap_final_class(java_name, quote_string(value.name), declared)
            case Enum():
                return self.write_value(value.value, declared, depth)
            case Decimal():
                return self._wrap_payload("java.math.BigDecimal", str(parse_bounded_decimal(value)))
            case datetime() if value.utcoffset() is not None:
                return self._wrap_payload("java.util.Date", self._write_aware_datetime(value))
            case datetime():
                payload = quote_string(value.isoformat())
                return self._wrap_final_class("java.time.LocalDateTime", payload, declared)
            case date():
                payload = quote_string(value.isoformat())
                return self._wrap_final_class("java.time.LocalDate", payload, declared)
            case UUID():
                return self._wrap_final_class("java.util.UUID", f'"{value}"', declared)
            case bytes() | bytearray():
                return self._wrap_final_class("[B", f'"{b64encode(value).decode()}"', declared)
            case float() if not isfinite(value):
                literal = "NaN" if isnan(value) else "Infinity" if value > 0 else "-Infinity"
                return self._wrap_final_class("java.lang.Double", quote_string(literal), declared)
            case str():
                return quote_string(value)
            case int():
                return self.write_value(int(value), declared, depth)
            case float():
                return repr(float(value))
            case Mapping():
                return self.write_value(dict(value), declared, depth)
            case Set():
                payload = self._write_array(value, declared, depth)
                return self._wrap_payload("java.util.HashSet", payload)
            case list() | tuple() | deque():
                return self.write_value(list(value), declared, depth)
            case _ if isinstance(value, _TYPES_STORED_AS_STRINGS):
                return quote_string(to_jsonable_python(value))
        raise TypeError(
            f"a {type(value).__name__} cannot be stored as JSON; "
            "convert it, or make it a dataclass or a pydantic model"
        )

    def _write_aware_datetime(self, value: datetime) -> str:
        epoch_ms, remainder = divmod(value - EPOCH, MILLISECOND)
        if self._is_typed and not remainder:
            return str(epoch_ms)
        # Jackson also reads ISO 8601, which preserves the microseconds.
        return quote_string(value.astimezone(UTC).isoformat())


def _is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type))


def _contains_record(value: object, depth: int = 0) -> bool:
    """Return whether `value` is a record, or a collection that contains one at any depth."""
    if depth > MAX_DEPTH:
        raise ValueError(_DEPTH_OR_CYCLE_MESSAGE)
    if isinstance(value, Mapping):
        return any(_contains_record(member, depth + 1) for member in value.values())
    if isinstance(value, _COLLECTION_TYPES):
        return any(_contains_record(item, depth + 1) for item in value)
    return _is_record(value)


def _dump_record_fields(record: Any) -> Any:
    """Return the field values of `record` by their stored names.

    For a RootModel or a model with a custom model serializer, the result may be of any type.
    """
    if not isinstance(record, BaseModel):
        return {field.name: getattr(record, field.name) for field in fields(record)}
    if isinstance(record, RootModel) and _contains_record(record.root):
        return record.root
    # model_dump() applies the model's aliases, exclusions and serializers, but converts nested
    # records to dicts, which loses their classes. A field that contains a record therefore bypasses
    # model_dump(), unless an exclusion or a custom serializer applies to that field.
    decorators = record.__pydantic_decorators__
    custom_serialized_names = {
        name
        for decorator in decorators.field_serializers.values()
        for name in decorator.info.fields
    }
    stored_name_by_bypassed_field = {
        name: field.serialization_alias or name
        for name, field in type(record).model_fields.items()
        if not (
            field.exclude or decorators.model_serializers or custom_serialized_names & {name, "*"}
        )
        and not getattr(field, "exclude_if", None)
        and _contains_record(getattr(record, name))
    }
    dumped = record.model_dump(
        by_alias=True, round_trip=True, exclude=set(stored_name_by_bypassed_field)
    )
    if stored_name_by_bypassed_field:
        dumped.update(
            {
                stored_name: getattr(record, name)
                for name, stored_name in stored_name_by_bypassed_field.items()
            }
        )
    return dumped
