"""The stored formats, round trips and errors of `JsonSerializer` and `StringSerializer`."""

import json
import math
import sys
from collections import OrderedDict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    JsonValue,
    RootModel,
    SecretStr,
    field_serializer,
)
from typing_extensions import TypedDict

from lockframework.template import JsonSerializer, StringSerializer
from tests.template.records import JAVA_CLASSES, Customer, LineItem, Order, Point, State

TYPED_JSON, PLAIN_JSON = JsonSerializer(), JsonSerializer(typed=False)
MAPPED_JSON = JsonSerializer(classes=JAVA_CLASSES)
ALL_SERIALIZERS = [
    TYPED_JSON,
    PLAIN_JSON,
    MAPPED_JSON,
    JsonSerializer(typed=False, classes=JAVA_CLASSES),
]
SAMPLE_UUID = UUID("00c0ffee-0000-4000-8000-000000000007")
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
deterministic_settings = settings(derandomize=True, database=None, deadline=None, max_examples=150)


class Size(StrEnum):
    LARGE = "l"


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ('é "锁"\n', r'"é \"锁\"\n"'),
        (7, "7"),
        (2**40, "1099511627776"),
        (2**63, '["java.math.BigInteger",9223372036854775808]'),
        (0.25, "0.25"),
        (-math.inf, '["java.lang.Double","-Infinity"]'),
        (False, "false"),
        (None, ""),
        (Decimal("4.50"), '["java.math.BigDecimal",4.50]'),
        (NOON, '["java.util.Date",1709294400000]'),
        (NOON.replace(microsecond=1), '["java.util.Date","2024-03-01T12:00:00.000001+00:00"]'),
        (datetime(2024, 3, 1, 12), '["java.time.LocalDateTime","2024-03-01T12:00:00"]'),
        (date(2024, 3, 1), '["java.time.LocalDate","2024-03-01"]'),
        (SAMPLE_UUID, f'["java.util.UUID","{SAMPLE_UUID}"]'),
        (b"\xff\x00", '["[B","/wA="]'),
        ({3}, '["java.util.HashSet",[3]]'),
        ({}, '["java.util.LinkedHashMap",{}]'),
        ({"n": 2**31}, '["java.util.LinkedHashMap",{"n":["java.lang.Long",2147483648]}]'),
        ([None, []], '["java.util.ArrayList",[null,["java.util.ArrayList",[]]]]'),
        (["java.lang.Long", 9], '["java.util.ArrayList",["java.lang.Long",9]]'),
    ],
)
def test_value_serializes_to_jackson_format_and_back(value, stored):
    assert TYPED_JSON.serialize(value).decode() == stored
    for serializer in TYPED_JSON, PLAIN_JSON:
        assert repr(serializer.deserialize(stored.encode())) == repr(value)


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        (r'"\uD83D\uDE00"', "😀"),
        (r'"cut \uD83D"', "cut \ud83d"),
        ("2.5E7", 25e6),
        ('["java.lang.Short",4]', 4),
        ('["java.lang.Float",0.5]', 0.5),
        ('["java.sql.Timestamp",1709294400000]', NOON),
        ('["java.time.LocalDateTime",[2024,3,1,12,0]]', datetime(2024, 3, 1, 12)),
        ('["java.time.LocalDateTime",[2024,3,1,1,2,3,4000]]', datetime(2024, 3, 1, 1, 2, 3, 4)),
        ('["java.time.LocalDate",[2024,3,1]]', date(2024, 3, 1)),
        ('["java.util.TreeSet",["x"]]', {"x"}),
        ('["java.util.HashSet",[1,1.0]]', [1, 1.0]),
        ('["java.util.HashSet",[["com.shop.LineItem",{"count":1}]]]', [{"count": 1}]),
        ('["[Lcom.shop.LineItem;",[["com.shop.LineItem$Gift",{}]]]', [{}]),
        ('["com.shop.State","PAID"]', "PAID"),
        ('[ "java.util.TreeMap", { "a": [ "java.math.BigDecimal", 1 ] } ]', {"a": Decimal(1)}),
        ('{"of":["java.util.ArrayList",[0.1]],"BigDecimal":0.1}', {"of": [0.1], "BigDecimal": 0.1}),
        ('{"a":[1,{"b":null}]}', {"a": [1, {"b": None}]}),
        ('["example.com",443]', ["example.com", 443]),
        ('["Ada",{"age":36}]', ["Ada", {"age": 36}]),
    ],
)
def test_deserialize_reads_formats_written_by_other_clients(stored, value):
    assert repr(TYPED_JSON.deserialize(stored.encode())) == repr(value)


ORDER = Order(
    2**40,
    Decimal("9.90"),
    NOON,
    SAMPLE_UUID,
    State.PAID,
    b"\xff",
    [LineItem("mug", 2)],
    [2**40],
    {"a": b"\0"},
)
ORDER.location, ORDER.extra = Point(1), 2**40


def test_mapped_class_omits_type_wrappers_that_field_types_determine():
    assert MAPPED_JSON.serialize(ORDER).decode() == (
        '["com.shop.Order",{"id":1099511627776,"total":["java.math.BigDecimal",9.90],'
        f'"placed":["java.util.Date",1709294400000],"reference":"{SAMPLE_UUID}","state":"PAID",'
        '"signature":"/w==",'
        '"lines":["java.util.ArrayList",[["com.shop.LineItem",{"sku":"mug","count":2}]]],'
        '"related":["java.util.ArrayList",[1099511627776]],'
        '"files":["java.util.LinkedHashMap",{"a":"AA=="}],"location":{"x":1},'
        '"extra":["java.lang.Long",1099511627776]}]'
    )


def test_serialized_model_keeps_aliases_and_nested_class_names():
    stored = MAPPED_JSON.serialize(Customer(full_name="A", photo=b"\xff", orders=[ORDER]))
    assert stored == (
        b'["com.shop.Customer",{"fullName":"A","photo":"/w==","orders":["java.util.ArrayList",[%b]]}]'
        % MAPPED_JSON.serialize(ORDER)
    )


def test_unmapped_class_is_serialized_as_map():
    assert TYPED_JSON.serialize(LineItem("mug", 2)) == TYPED_JSON.serialize(
        {"sku": "mug", "count": 2}
    )


def test_plain_json_has_no_class_names():
    value = {
        "d": Decimal("1.10"),
        "t": NOON,
        "b": b"\xff",
        "s": {SAMPLE_UUID},
        "n": 2**70,
        "e": Size.LARGE,
    }
    assert PLAIN_JSON.serialize(value).decode() == (
        f'{{"d":1.10,"t":"2024-03-01T12:00:00+00:00","b":"/w==","s":["{SAMPLE_UUID}"],"n":{2**70},"e":"l"}}'
    )
    assert PLAIN_JSON.serialize(None) == b"null"


def test_class_name_in_data_neither_imports_nor_instantiates_class():
    assert "antigravity" not in sys.modules
    assert MAPPED_JSON.deserialize(b'["antigravity.Fly",{"up":1}]') == {"up": 1}
    assert "antigravity" not in sys.modules
    assert MAPPED_JSON.deserialize(b'["com.shop.Point",{"x":1}]') == {"x": 1}
    assert MAPPED_JSON.deserialize(b'["com.shop.LineItem",{"x":1}]', Point) == Point(1)


def test_java_class_name_selects_member_of_declared_union():
    @dataclass
    class SameFieldsAsPoint:
        x: int

    serializer = JsonSerializer(classes={Point: "Point", SameFieldsAsPoint: "SameFieldsAsPoint"})
    stored = serializer.serialize([SameFieldsAsPoint(1), Point(2)])
    assert serializer.deserialize(stored, list[Point | SameFieldsAsPoint]) == [
        SameFieldsAsPoint(1),
        Point(2),
    ]


T = TypeVar("T")


@dataclass
class Box(Generic[T]):
    content: T


@dataclass
class Tree:
    data: bytes
    children: list["Tree"]


class Pair(NamedTuple):
    label: str
    data: bytes


class Entry(TypedDict):
    data: bytes


class MixedFieldsModel(BaseModel):
    model_config = ConfigDict(extra="allow")

    renamed: int = Field(0, serialization_alias="otherName")
    encoded: Base64Bytes
    link: HttpUrl
    duration: timedelta
    start_time: time
    path: Path
    size: Literal[Size.LARGE]
    annotated: list[Annotated[bytes, {"unhashable": []}]]
    json_value: JsonValue


MIXED_FIELDS_MODEL = MixedFieldsModel(
    renamed=5,
    encoded=b"/w==",
    link="https://example.com/a",
    duration=90,
    start_time="10:30",
    path="/a",
    size=Size.LARGE,
    annotated=[b"\xff"],
    json_value={"a": [1.5]},
    extra_field=1,
)


@pytest.mark.parametrize("serializer", ALL_SERIALIZERS)
@pytest.mark.parametrize(
    ("as_type", "value"),
    [
        (bytes, b"\xff"),
        (NewType("Blob", bytes), b"\xff"),
        (Decimal, Decimal("0.12345678901234567890123450")),
        (float, math.inf),
        (tuple[str, bytes], ("text", b"\xff")),
        (tuple[bytes, ...], (b"a", b"b")),
        (list[int | bytes], [1, b"\xff"]),
        (frozenset[tuple[int, int]], frozenset({(1, 2)})),
        (deque[bytes], deque([b"\xff"])),
        (OrderedDict[int, bytes], OrderedDict({1: b"\xff"})),
        (dict[UUID, Size], {SAMPLE_UUID: Size.LARGE}),
        (dict[Size, int], {Size.LARGE: 1}),
        (Pair, Pair("text", b"\xff")),
        (Entry, {"data": b"\xff"}),
        (Box[bytes], Box(b"\xff")),
        (Tree, Tree(b"\xff", [Tree(b"\xfe", [])])),
        (LineItem | Order, ORDER),
        (Order | None, None),
        (RootModel[list[bytes]], RootModel[list[bytes]]([b"\xff"])),
        (RootModel[list[Order]], RootModel[list[Order]]([ORDER])),
        (MixedFieldsModel, MIXED_FIELDS_MODEL),
    ],
)
def test_as_type_restores_original_type_and_value(serializer, as_type, value):
    restored = serializer.deserialize(serializer.serialize(value), as_type)
    assert (type(restored), restored) == (type(value), value)


def test_mapped_enum_key_is_stored_by_name():
    stored = MAPPED_JSON.serialize({State.PAID: 1})
    assert stored == b'["java.util.LinkedHashMap",{"PAID":1}]'
    assert MAPPED_JSON.deserialize(stored, dict[State, int]) == {State.PAID: 1}


def test_small_integer_is_read_as_epoch_milliseconds_for_datetime():
    assert PLAIN_JSON.deserialize(b"86400000", datetime) == datetime(1970, 1, 2, tzinfo=UTC)


def test_model_exclusions_and_field_serializers_apply_to_nested_records():
    class Account(BaseModel):
        password: str = Field(exclude=True)
        excluded: LineItem = Field(exclude=True)
        conditionally_excluded: LineItem = Field(exclude_if=lambda item: item.count == 1)
        card: LineItem

        @field_serializer("card")
        def mask_card(self, card):
            return card.sku[-2:]

    item = LineItem("1234", 1)
    account = Account(password="p", excluded=item, conditionally_excluded=item, card=item)
    assert PLAIN_JSON.serialize(account) == b'{"card":"34"}'


java_class_names = st.sampled_from(
    ["java.lang.Long", "java.util.ArrayList", "[B", "com.shop.LineItem"]
)
texts = st.text() | st.text('\ud83d\\"u') | java_class_names
json_leaves = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
) | texts
timezones = st.sampled_from([UTC, timezone(timedelta(hours=8))])
datetimes = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=timezones | st.none())
decimals = st.decimals(allow_nan=False, allow_infinity=False)
typed_leaves = st.one_of(
    json_leaves,
    st.floats(allow_nan=False),
    decimals,
    datetimes,
    st.dates(),
    st.uuids(),
    st.binary(),
)


def build_nested_strategy(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.tuples(java_class_names, inner).map(list)
            | st.dictionaries(texts, inner, max_size=3)
        ),
        max_leaves=12,
    )


def get_nested_types(value):
    if isinstance(value, dict):
        return [get_nested_types(member) for member in value.values()]
    return [get_nested_types(item) for item in value] if isinstance(value, list) else type(value)


@deterministic_settings
@given(build_nested_strategy(typed_leaves | st.sets(typed_leaves, max_size=3)))
def test_typed_json_round_trip_preserves_values_and_types(value):
    restored = MAPPED_JSON.deserialize(MAPPED_JSON.serialize(value))
    assert restored == value
    assert get_nested_types(restored) == get_nested_types(value)


@deterministic_settings
@given(build_nested_strategy(json_leaves))
def test_plain_json_round_trips_and_matches_standard_json_parser(value):
    stored = PLAIN_JSON.serialize(value)
    assert PLAIN_JSON.deserialize(stored) == json.loads(stored) == value


orders = st.builds(
    Order,
    total=decimals,
    placed=datetimes,
    related=st.lists(st.integers()),
    files=st.dictionaries(st.text(), st.binary(), max_size=2),
    location=st.none() | st.builds(Point),
    extra=st.none() | st.text("ab") | st.floats(0, 1),
)


@settings(deterministic_settings, max_examples=50)
@given(st.builds(Customer, fullName=st.text(), orders=st.lists(orders, max_size=2)))
def test_nested_records_round_trip_with_every_serializer(customer):
    for serializer in ALL_SERIALIZERS:
        assert serializer.deserialize(serializer.serialize(customer), Customer) == customer


@pytest.mark.parametrize("serializer", [TYPED_JSON, PLAIN_JSON])
def test_serialize_accepts_64_nesting_levels_and_rejects_65(serializer):
    value = 2**40
    for _ in range(64):
        value = [value]
    assert serializer.deserialize(serializer.serialize(value)) == value
    with pytest.raises(ValueError, match="more than 64 levels"):
        serializer.serialize([value])


@pytest.mark.parametrize("as_type", [None, list[Any]])
@pytest.mark.parametrize("depth", [65, 300, 1_000_000])
def test_deserialize_rejects_more_than_64_nesting_levels(depth, as_type):
    with pytest.raises(ValueError, match=r"more than 64 levels|recursion limit"):
        TYPED_JSON.deserialize(b"[" * depth + b"]" * depth, as_type)


def test_serialize_rejects_circular_reference():
    class BoxModel(BaseModel):
        content: Any = None

    items, box, model = [], Box(None), BoxModel()
    items += [items, items]
    box.content, model.content = box, model
    for value in items, box, model, BoxModel(content=items):
        with pytest.raises(ValueError, match="contains itself"):
            TYPED_JSON.serialize(value)


@pytest.mark.parametrize(
    ("value", "expected_error", "expected_message"),
    [
        (object(), TypeError, "object cannot be stored"),
        (LineItem, TypeError, "type cannot be stored"),
        (Box(SecretStr("s")), TypeError, "SecretStr cannot be stored"),
        ({(1, 2): 3}, TypeError, "tuple cannot be a JSON key"),
        ({1: "a", "1": "b"}, ValueError, "both be stored as '1'"),
        (Decimal("NaN"), ValueError, "must be finite"),
        (Decimal("1e4300"), ValueError, "4300 digits"),
    ],
)
def test_serialize_rejects_values_that_json_cannot_represent(
    value, expected_error, expected_message
):
    with pytest.raises(expected_error, match=expected_message):
        TYPED_JSON.serialize(value)


@pytest.mark.parametrize(
    "stored",
    [
        b"bare text",
        b"1 2",
        b'"\xff"',
        b'["[B","not base64"]',
        b'["java.util.UUID",5]',
        b'["java.util.Date",9223372036854775807]',
        b'["java.util.Date",["java.math.BigDecimal",1]]',
        b'["java.math.BigDecimal",{}]',
        b'["java.math.BigDecimal",1e9999999999999999999999]',
        b'["java.util.Date",1e999999999]',
        b'["java.math.BigDecimal","1e999999999"]',
        b'[["java.util.Date",1e999999999],"BigDecimal"]',
    ],
)
def test_malformed_data_raises_value_error(stored):
    with pytest.raises(ValueError):
        TYPED_JSON.deserialize(stored)


def test_invalid_classes_argument_is_rejected():
    with pytest.raises(TypeError, match="maps a class to its Java name"):
        JsonSerializer(classes={"com.shop.LineItem": LineItem})
    with pytest.raises(ValueError, match="not a Java class name"):
        JsonSerializer(classes={LineItem: 'com.shop."LineItem'})


def test_string_serializer_uses_unquoted_utf8_and_rejects_other_types():
    serializer = StringSerializer()
    assert serializer.serialize("锁") == b"\xe9\x94\x81"
    assert serializer.deserialize(b"\xe9\x94\x81") == "锁"
    assert serializer.deserialize(b"12", int) == 12
    with pytest.raises(TypeError, match="expected a str, not int"):
        serializer.serialize(12)
