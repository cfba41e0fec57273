"""Template reads and writes with a `fence` argument."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from lockframework.errors import StaleFence
from tests.support import wait_until

FENCE = 1_750_000_000_000_000
WEEK_SECONDS = 7 * 24 * 3600


def test_write_with_earlier_lease_fence_raises_stale_fence(
    template, create_container, topology, raw_client, key
):
    locks = create_container(topology.redis).locks()
    with locks.lock(key) as earlier_lease:
        template.set(key, "early", fence=earlier_lease.fence)
    with locks.lock(key) as later_lease:
        template.set(key, "draft", fence=later_lease.fence)
        template.set(key, "final", fence=later_lease.fence)
    with pytest.raises(
        StaleFence, match=f"{key}.*{earlier_lease.fence} is older than {later_lease.fence}"
    ):
        template.set(key, "stale", ttl=5, fence=earlier_lease.fence)
    assert (raw_client.get(key), raw_client.ttl(key)) == (b'"final"', -1)


def test_fenced_read_rejects_later_access_with_lower_fence(template, key):
    assert template.get(key, fence=FENCE) is None
    template.set(key, 5, fence=FENCE)
    assert template.get(key, as_type=float, fence=FENCE + 1) == 5.0
    with pytest.raises(StaleFence):
        template.set(key, 6, fence=FENCE)
    with pytest.raises(StaleFence):
        template.get(key, fence=FENCE)
    template.set(key, 7, fence=FENCE + 1)
    assert template.get(key) == 7


@pytest.mark.parametrize(
    ("low_fence", "high_fence"), [(9, 10), (0, 1), (2**53, 2**53 + 1), (10**16 - 1, 10**16)]
)
def test_fences_are_compared_as_exact_integers(
    create_template, standalone, key, low_fence, high_fence
):
    template = create_template(standalone.redis)
    template.set(key, 1, fence=low_fence)
    template.set(key, 2, fence=high_fence)
    with pytest.raises(StaleFence):
        template.set(key, 3, fence=low_fence)
    assert template.get(key) == 2


@pytest.mark.parametrize("prefix", ["lock:", "{locks}:"])
def test_keys_with_special_characters_have_separate_max_fence_keys(template, key):
    keys = [f"{text}{key}" for text in ["", "}", "a{b", "{}", "{t}", "{t}{t}", "锁\r\n\0"]]
    for index, special_key in enumerate(keys):
        template.set(special_key, "new", fence=FENCE - index)
        with pytest.raises(StaleFence):
            template.set(special_key, "old", fence=FENCE - index - 1)
    assert template.multi_get(keys) == ["new"] * len(keys)


def test_stale_write_is_rejected_after_value_is_deleted_or_expired(template, key):
    template.set(key, 1, ttl=0.01, fence=FENCE)
    wait_until(lambda: not template.has_key(key))
    with pytest.raises(StaleFence):
        template.set(key, 0, fence=FENCE - 1)
    template.set(key, 2, fence=FENCE)
    template.delete(key)
    with pytest.raises(StaleFence):
        template.set(key, 0, fence=FENCE - 1)
    assert not template.has_key(key)


def test_max_fence_key_outlives_value_and_its_ttl_never_decreases(
    create_template, standalone, prefix, key
):
    template, raw_client = create_template(standalone.redis), standalone.create_client()
    max_fence_key = f"{prefix}__lf1:w:{key}"
    template.set(key, 1, fence=FENCE)
    assert WEEK_SECONDS - 100 < raw_client.ttl(max_fence_key) <= WEEK_SECONDS
    template.set(key, 1, ttl=WEEK_SECONDS, fence=FENCE)
    template.set(key, 1, ttl=300, fence=FENCE + 1)
    assert 2 * WEEK_SECONDS - 100 < raw_client.ttl(max_fence_key) <= 2 * WEEK_SECONDS
    assert 200 < raw_client.ttl(key) <= 300
    create_template(standalone.redis, fence_retention=math.inf).set(key, 1, fence=FENCE + 2)
    template.set(key, 1, fence=FENCE + 3)
    assert (raw_client.get(max_fence_key), raw_client.ttl(max_fence_key)) == (
        b"1750000000000003",
        -1,
    )


def test_highest_fence_wins_among_concurrent_writes(template, key):
    fences = random.Random(1).sample(range(FENCE, FENCE + 100), 100)
    with ThreadPoolExecutor(8) as executor:
        writes = [executor.submit(template.set, key, fence, fence=fence) for fence in fences]
    assert {type(write.exception()) for write in writes} == {type(None), StaleFence}
    assert template.get(key) == FENCE + 99


def test_fenced_write_needs_acl_access_only_to_key_and_lock_prefix(
    create_template, topology, prefix, key
):
    for node in topology.servers:
        rules = "on", ">secret", "~order:*", f"~{prefix}*", "+@all"
        node.admin.execute_command("ACL", "SETUSER", key, *rules)
    template = create_template(topology.redis | {"username": key, "password": "secret"})
    template.set(f"order:{key}", 1, fence=FENCE)
    assert template.get(f"order:{key}") == 1


def test_max_fence_key_migrates_with_slot_of_its_value(create_template, cluster, key):
    template = create_template(cluster.redis)
    template.set(key, 1, fence=FENCE)
    cluster.migrate_slot(key, on_keys_moved=lambda: template.set(key, 2, fence=FENCE + 1))
    with pytest.raises(StaleFence):
        template.set(key, 0, fence=FENCE)
    assert template.get(key) == 2
