"""Pins stored format 1, which must not change because releases coexist in a rolling deployment."""

import re

import pytest
from redis.crc import key_slot

from lockframework.protocol.keys import KeyLayout
from lockframework.protocol.slots import get_slot_tag
from tests.support import wait_until


def test_every_slot_tag_hashes_to_its_slot():
    assert all(key_slot(get_slot_tag(slot)) == slot for slot in range(16384))
    assert [get_slot_tag(slot) for slot in (0, 16383)] == [b"{3560}", b"{39296}"]


@pytest.mark.parametrize("is_clustered", [False, True], ids=["standalone", "cluster"])
@pytest.mark.parametrize("name", ["a", "}", "a{b", "{}", "{x}y", "é"])
def test_lock_keys_match_stored_format(is_clustered, name):
    slot_tag = get_slot_tag(key_slot(f"lock:{name}".encode())).decode() if is_clustered else ""
    internal_prefix = f"lock:__lf1:{slot_tag}"
    keys = KeyLayout("lock:", is_clustered).get_lock_keys(name).script_keys
    sorted_set_keys = [f"{internal_prefix}{key_type}:{name}" for key_type in "qmg"]
    expected_keys = [f"lock:{name}", *sorted_set_keys, f"{internal_prefix}fence"]
    assert [key.decode() for key in keys] == expected_keys
    assert not is_clustered or len(set(map(key_slot, keys))) == 1


def test_lock_values_match_stored_format(standalone, create_container, prefix):
    redis, locks = (
        standalone.create_client(decode_responses=True),
        create_container(standalone.redis).locks(),
    )
    with locks.lock("a") as lease, locks.campaign("a", ttl=7):
        assert re.fullmatch(rf"lf1:[0-9a-f]{{24}}:\d+:[\w.-]*:{lease.fence}", lease.token)
        assert redis.mget(f"{prefix}a", f"{prefix}__lf1:fence") == [lease.token, str(lease.fence)]
        [entry] = wait_until(lambda: redis.zrange(f"{prefix}__lf1:q:a", 0, -1))
        assert re.fullmatch(rf"lf1:\S+ 7000 x {prefix}__lf1:c:[0-9a-f]{{16}}", entry)
    with locks.semaphore("b", 3) as lease, locks.read("c"):
        assert redis.mget(f"{prefix}b", f"{prefix}c") == ["lf1:group:3", "lf1:group:r"]
        acquisition_id = lease.token.rpartition(":")[0]
        assert redis.zrange(f"{prefix}__lf1:g:b", 0, -1) == [f"#{acquisition_id}", acquisition_id]
        assert redis.zscore(f"{prefix}__lf1:g:b", f"#{acquisition_id}") == -lease.fence
