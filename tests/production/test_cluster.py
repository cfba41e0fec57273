"""Locks on Redis Cluster: key slots, slot migration and failover."""

import time
from contextlib import contextmanager
from itertools import count

import pytest

from lockframework import LockTimeout, LockUnavailable
from tests.production.failover_assertions import assert_locks_survive
from tests.production.lock_helpers import assert_hand_off_works, enqueue_waiter, get_call_count
from tests.support import Cluster, wait_until
from tests.support.threads import run_in_thread

UNUSUAL_NAMES = (
    "}",
    "{",
    "a{b",
    "{}",
    "}{",
    "a{}b{c}",
    "{{a}}",
    "{a}{b}",
    "a b\r\n",
    "*",
    "\0",
    "é🔒",
)


@pytest.fixture
def dedicated_cluster(require_cluster_support):
    """Start a cluster that the test may fail over or reshard."""
    with Cluster() as deployment:
        yield deployment


@pytest.fixture
def lock_names(cluster, prefix):
    """Return one lock name per primary, each in a slot that its primary owns."""
    return [
        next(
            f"n{index}" for index in count() if cluster.get_primary(f"{prefix}n{index}") is primary
        )
        for primary in cluster.primaries
    ]


@contextmanager
def pause_server(server):
    server.pause()
    try:
        yield
    finally:
        server.resume()


@pytest.mark.parametrize("hash_tag", ["", "{locks}:"])
def test_names_with_braces_and_special_characters_work(create_service, cluster, prefix, hash_tag):
    locks = create_service(cluster.redis, prefix=prefix + hash_tag)
    for name in UNUSUAL_NAMES:
        assert_hand_off_works(locks, name)
        key = prefix + hash_tag + name
        permit = locks.acquire(name, limit=2)
        assert cluster.get_primary(key).admin.exists(key)
        permit.release()


def test_hand_off_is_published_only_on_shard_of_lock_key(create_service, cluster, prefix):
    locks, primary = create_service(cluster.redis), cluster.get_primary(prefix + "a")
    lease = locks.acquire("a")
    waiter = enqueue_waiter(locks, "a")
    assert [
        server for server in cluster.servers if server.admin.pubsub_shardchannels(prefix + "*")
    ] == [primary]

    initial_counts = get_call_count(primary, "spublish"), get_call_count(primary, "publish")
    lease.release()
    waiter.result(10).release()
    assert (get_call_count(primary, "spublish"), get_call_count(primary, "publish")) == (
        initial_counts[0] + 1,
        initial_counts[1],
    )
    assert not any(server.admin.pubsub_channels(prefix + "*") for server in cluster.servers)


def test_lock_all_acquires_and_rolls_back_across_nodes(create_service, cluster, lock_names):
    locks, other_locks = create_service(cluster.redis), create_service(cluster.redis)
    with locks.lock_all(lock_names) as leases:
        assert sorted(leases) == sorted(lock_names)
        assert not any(other_locks.try_acquire(name) for name in lock_names)

    blocking_lease = other_locks.acquire(max(lock_names))
    with pytest.raises(LockTimeout), locks.lock_all(lock_names, wait=0.1):
        pass
    blocking_lease.release()
    assert {locks.inspect(name).kind for name in lock_names} == {"free"}


@pytest.mark.parametrize("paused_role", ["primary", "replica"])
def test_paused_node_delays_only_locks_on_its_shard(
    create_services, cluster, prefix, lock_names, paused_role
):
    affected_name, *other_names = lock_names
    node = cluster.get_primary(prefix + affected_name)
    if paused_role == "replica":  # The primary replies, but its WAIT command blocks.
        (node,) = cluster.get_replicas(node)
    services = create_services(cluster.redis | {"timeout": "60s"}, ttl="2s")
    affected_leases = [locks.acquire(affected_name, shared=True) for locks in services]
    unaffected_leases = [locks.acquire(other_names[0], shared=True) for locks in services]

    with pause_server(node):
        started_at = time.monotonic()
        blocked_attempts = [
            run_in_thread(locks.acquire, affected_name, shared=True) for locks in services
        ]
        for locks in *services, *create_services(cluster.redis):
            assert_hand_off_works(locks, other_names[1])
        wait_until(lambda: time.monotonic() > started_at + 2.5)
        held_states = [lease.held for lease in affected_leases + unaffected_leases]
        assert held_states == [False, False, True, True]
        assert not any(attempt.done() for attempt in blocked_attempts)
    for lease in unaffected_leases + [attempt.result(10) for attempt in blocked_attempts]:
        lease.release()


def test_locks_survive_slot_migration(dedicated_cluster, create_services, prefix):
    services = create_services(dedicated_cluster.redis)
    readers = [locks.acquire("{x}shared", shared=True) for locks in services]

    def assert_acquire_fails_during_migration():
        # The keys are on the target node, while the source node still owns the slot.
        for attempt in [run_in_thread(locks.acquire, "{x}shared", wait=0) for locks in services]:
            assert isinstance(attempt.exception(10), LockTimeout | LockUnavailable)

    # The ttl is short because an idle holder finds the new node only at its next renewal.
    with assert_locks_survive(dedicated_cluster, create_services, prefix, ttl=9):
        target = dedicated_cluster.migrate_slot("{x}", assert_acquire_fails_during_migration)
    for lease in readers:
        lease.renew()
        lease.release()

    initial_publish_count = get_call_count(target, "spublish")
    for locks in services:
        assert_hand_off_works(locks, "{x}a")
    assert get_call_count(target, "spublish") == initial_publish_count + 2


def test_locks_survive_manual_failover(dedicated_cluster, create_services, prefix):
    with assert_locks_survive(dedicated_cluster, create_services, prefix):
        dedicated_cluster.run_failover("{x}")


def test_locks_survive_primary_crash(dedicated_cluster, create_services, prefix):
    with assert_locks_survive(dedicated_cluster, create_services, prefix):
        dedicated_cluster.get_primary("{x}").kill()
        dedicated_cluster.wait_until_converged()


@pytest.mark.usefixtures("idle_clients_stay_stale")
def test_old_primary_grants_no_lock_when_resumed_after_failover(
    dedicated_cluster, create_services, prefix
):
    old_primary = dedicated_cluster.get_primary("{x}")
    stale_services = create_services(dedicated_cluster.redis)
    for locks in stale_services:
        assert_hand_off_works(locks, "{x}a")
    with assert_locks_survive(dedicated_cluster, create_services, prefix):
        old_primary.pause()
        dedicated_cluster.wait_until_converged()
    lease = create_services(dedicated_cluster.redis)[0].acquire("{x}a")
    attempts = [run_in_thread(locks.acquire, "{x}a", wait=2) for locks in stale_services]
    old_primary.resume()
    for attempt in attempts:
        assert isinstance(attempt.exception(10), LockTimeout | LockUnavailable)
    lease.release()
