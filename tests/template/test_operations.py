"""The value operations of the templates."""

import math
from datetime import timedelta

import pytest
import redis

from lockframework.template import StringSerializer
from tests.template.records import LineItem


def test_template_shares_jackson_values_with_other_clients(template, raw_client, key):
    assert template.get(key) is None
    template.set(key, {"sku": "mug", "count": 2})
    assert raw_client.get(key) == b'["java.util.LinkedHashMap",{"sku":"mug","count":2}]'
    raw_client.set(key, '["com.shop.Line",{"sku":"cup","count":3}]')
    assert template.get(key) == {"sku": "cup", "count": 3}
    assert template.get(key, as_type=LineItem) == LineItem("cup", 3)


def test_stored_none_exists_and_reads_as_none(template, key):
    assert not template.has_key(key)
    template.set(key, None)
    assert template.has_key(key)
    assert template.get(key, LineItem) is None


def test_get_expire_reflects_set_ttl_and_expire(template, key):
    assert template.get_expire(key) is None
    assert template.expire(key, 10) is False
    template.set(key, 1, ttl=timedelta(minutes=5))
    assert 200 < template.get_expire(key) <= 300
    assert template.expire(key, 900.5) is True
    assert 800 < template.get_expire(key) <= 900.5
    assert template.expire(key, math.inf) is True
    assert template.get_expire(key) == math.inf
    template.set(key, 1, ttl=math.inf)
    assert template.get_expire(key) == math.inf


def test_set_if_absent_keeps_existing_value_and_ttl(template, key):
    assert template.set_if_absent(key, "first", ttl=300) is True
    assert template.set_if_absent(key, "second", ttl=900) is False
    assert template.get(key) == "first"
    assert 200 < template.get_expire(key) <= 300


def test_set_if_absent_sends_ttl_in_same_command(create_template, standalone, proxy, key):
    create_template(standalone.redis | {"port": proxy.port}).set_if_absent(key, 1, ttl=2)
    (request,) = [request for request in proxy.requests if key.encode() in request]
    assert request.split()[2::2] == [b"SET", key.encode(), b"1", b"PX", b"2000", b"NX"]


def test_get_and_set_returns_previous_value(template, key):
    assert template.get_and_set(key, LineItem("mug", 1)) is None
    assert template.get_and_set(key, 2, as_type=LineItem) == LineItem("mug", 1)
    assert template.get(key) == 2


def test_increment_accepts_large_integers_and_floats(template, key):
    assert template.increment(key) == 1
    template.set(key, 2**62)
    assert template.increment(key, -1) == template.get(key) == 2**62 - 1
    template.set(key, 1)
    assert template.increment(key, 0.5) == template.get(key) == 1.5


def test_multi_get_and_delete_accept_special_keys_across_slots(template, key):
    keys = [f"{text}{key}" for text in ["", "}", "a{b", "{}", "{t}", "* ?[", "锁\r\n\0", "%s"]]
    for index, special_key in enumerate(keys):
        template.set(special_key, index)
    requested_keys = [*keys, f"no {key}", keys[0]]
    assert template.multi_get(iter(requested_keys)) == [*range(len(keys)), None, 0]
    assert template.delete(*requested_keys) == len(keys)
    assert template.multi_get(keys) == [None] * len(keys)
    assert template.multi_get([]) == []
    assert template.delete() == 0


def test_string_serializer_stores_unquoted_values(create_template, standalone, key):
    template = create_template(standalone.redis, StringSerializer())
    template.set(key, "")
    assert template.get(key) == ""
    template.set(key, "41")
    template.increment(key)
    assert standalone.create_client().get(key) == b"42"


def test_template_uses_custom_value_serializer(create_template, standalone, key):
    class HexSerializer:
        def serialize(self, value):
            return b"%x" % value

        def deserialize(self, data, as_type=None):
            return int(data, 16)

    template = create_template(standalone.redis, HexSerializer())
    template.set(key, 255)
    assert (standalone.create_client().get(key), template.get(key)) == (b"ff", 255)


def test_invalid_arguments_raise_and_leave_value_unchanged(create_template, standalone, key):
    template = create_template(standalone.redis)
    template.set(key, 1)
    for expected_error, invalid_call in [
        (ValueError, lambda: template.set(key, 2, ttl=0)),
        (ValueError, lambda: template.set(key, 2, ttl=1e300)),
        (ValueError, lambda: template.expire(key, 0)),
        (ValueError, lambda: template.expire(key, -1)),
        (ValueError, lambda: template.set(key, 2, fence=-1)),
        (TypeError, lambda: template.set(key, 2, ttl="5s")),
        (TypeError, lambda: template.set(key, 2, fence=1e15)),
        (TypeError, lambda: template.set(key, object())),
        (TypeError, lambda: template.increment(key, True)),
        (TypeError, lambda: template.multi_get(key)),
        (TypeError, lambda: template.delete(key, 7)),
    ]:
        with pytest.raises(expected_error):
            invalid_call()
    assert (template.get(key), template.get_expire(key)) == (1, math.inf)


def test_unreadable_value_raises_error_that_states_cause(create_template, standalone, key):
    template, raw_client = create_template(standalone.redis), standalone.create_client()
    raw_client.set(key, "bare text")
    with pytest.raises(ValueError, match=f"JsonSerializer cannot read '{key}'"):
        template.multi_get([key])
    raw_client.set(key, b"\xac\xed\x00\x05t\x00\x01a")
    with pytest.raises(ValueError, match="Java's binary format"):
        template.get(key)
    template.set(key, {"sku": "mug"})
    with pytest.raises(ValueError, match=f"(?s){key}.*count.*required"):
        template.get(key, LineItem)
    with pytest.raises(redis.ResponseError, match="not an integer"):
        template.increment(key)
