"""One test for each clause of the acceptance rule."""

import math

import pytest

from lockframework.durability import acceptance
from lockframework.durability.server_info import parse_server_info

NOW = 100.0
# A confirmed primary with two responsive replicas.
HEALTHY = acceptance.ReplicationSnapshot(
    configured_ack_count="auto",
    primary_confirmed_at=NOW - 1,
    replica_count=2,
    responsive_replica_count=2,
    max_recent_replica_count=2,
    has_had_replicas=True,
    promotion_detectable_at=-math.inf,
    partition_detectable_at=-math.inf,
    is_listed_as_primary=True,
    expected_replica_count=2,
    expected_ack_count=0,
)
NO_REPLICAS = {"replica_count": 0, "responsive_replica_count": 0, "expected_replica_count": 0}


def find_primary_rejection(ack_count=2, **changes):
    return acceptance.find_primary_rejection(HEALTHY._replace(**changes), ack_count, NOW)


@pytest.mark.parametrize(
    ("maxmemory", "policy", "allow_eviction", "is_unsafe"),
    [
        (1, "allkeys-lru", False, True),
        (1, "allkeys-lru", True, False),
        (1, "volatile-lru", False, False),
        (1, "noeviction", False, False),
        (0, "allkeys-lru", False, False),
    ],
)
def test_eviction_is_unsafe_with_memory_limit_and_allkeys_policy(
    maxmemory, policy, allow_eviction, is_unsafe
):
    info = parse_server_info(f"\nmaxmemory:{maxmemory}\r\nmaxmemory_policy:{policy}\r\n".encode())
    assert acceptance.is_eviction_unsafe(info, allow_eviction) is is_unsafe


def test_acquire_is_accepted_without_data_loss():
    assert acceptance.find_data_loss_rejection(-math.inf, 3600, 0, NOW) is None


def test_acquire_is_rejected_for_one_ttl_after_data_loss():
    assert "another 20.0 s (ttl=30 s)" in acceptance.find_data_loss_rejection(NOW - 10, 30, 0, NOW)
    assert acceptance.find_data_loss_rejection(NOW - 30, 30, 0, NOW) is None


def test_acquire_is_rejected_until_own_lost_lease_expires():
    assert "another 5.0 s" in acceptance.find_data_loss_rejection(NOW - 60, 30, NOW + 5, NOW)


@pytest.mark.parametrize(
    ("changes", "expected_count"),
    [
        pytest.param({}, 2, id="all responsive replicas"),
        pytest.param({"configured_ack_count": 5}, 5, id="configured number"),
        pytest.param({"responsive_replica_count": 1}, 1, id="unresponsive replica"),
        pytest.param({"responsive_replica_count": 0}, 0, id="no responsive replica"),
        pytest.param({"responsive_replica_count": 1, "expected_ack_count": 2}, 2, id="cluster"),
        pytest.param(
            {"responsive_replica_count": 1, "partition_detectable_at": NOW + 1},
            2,
            id="partition not yet detectable",
        ),
        pytest.param(NO_REPLICAS, 0, id="no replicas"),
    ],
)
def test_required_ack_count(changes, expected_count):
    assert acceptance.get_required_ack_count(HEALTHY._replace(**changes), NOW) == expected_count


def test_write_to_healthy_primary_is_accepted_however_old_its_confirmation():
    assert find_primary_rejection(primary_confirmed_at=NOW - 3600) is None


def test_write_is_accepted_without_checks_if_replicas_is_zero():
    assert find_primary_rejection(configured_ack_count=0, is_listed_as_primary=False) is None


def test_write_is_rejected_if_discovery_does_not_list_the_server():
    assert "does not list it" in find_primary_rejection(is_listed_as_primary=False)


def test_write_is_rejected_if_expected_replica_is_missing():
    assert "2 of 3 expected replicas" in find_primary_rejection(expected_replica_count=3)


def test_write_is_rejected_until_discovery_follows_replica_disconnect():
    assert "replica disconnected" in find_primary_rejection(promotion_detectable_at=NOW - 0.5)
    assert find_primary_rejection(promotion_detectable_at=NOW - 1.5) is None


def test_write_is_rejected_if_primary_was_never_confirmed():
    assert "client started" in find_primary_rejection(primary_confirmed_at=-math.inf)


def test_write_needs_all_acks_until_discovery_follows_unresponsive_replica():
    assert "unresponsive" in find_primary_rejection(1, partition_detectable_at=NOW - 0.5)
    assert find_primary_rejection(2, partition_detectable_at=NOW - 0.5) is None
    assert find_primary_rejection(1, partition_detectable_at=NOW - 1.5) is None


@pytest.mark.parametrize(
    "changes", [{"responsive_replica_count": 1}, NO_REPLICAS], ids=["unresponsive", "disconnected"]
)
def test_write_to_degraded_primary_needs_recent_confirmation(changes):
    assert "degraded" in find_primary_rejection(primary_confirmed_at=NOW - 3, **changes)
    assert find_primary_rejection(primary_confirmed_at=NOW - 2, **changes) is None


def test_address_needs_recent_connection_only_while_replacement_is_suspected():
    assert acceptance.is_address_unconfirmed(NOW - 2, NOW, is_replacement_suspected=True)
    assert not acceptance.is_address_unconfirmed(NOW - 1, NOW, is_replacement_suspected=True)
    assert not acceptance.is_address_unconfirmed(NOW - 60, NOW, is_replacement_suspected=False)


def test_not_owner_reply_is_rejected_if_discovery_does_not_list_the_server():
    assert "does not list it" in acceptance.find_not_owner_rejection(False, NOW, -math.inf)


def test_not_owner_reply_is_rejected_until_discovery_follows_restart():
    assert "restart" in acceptance.find_not_owner_rejection(True, NOW - 2, NOW - 1)
    assert acceptance.find_not_owner_rejection(True, NOW, NOW - 1) is None
