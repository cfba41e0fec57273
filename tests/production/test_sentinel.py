"""Locks under Redis Sentinel: failover, partitions and confirmation of the primary."""

from contextlib import ExitStack, closing, suppress
from functools import partial
from unittest import mock

import pytest

from lockframework import LockError, LockUnavailable, Settings
from lockframework.discovery.factory import create_discovery
from lockframework.discovery.topology import Topology
from lockframework.embedded_server import HOST
from tests.production.failover_assertions import assert_locks_survive
from tests.production.lock_helpers import assert_hand_off_works, get_call_count
from tests.support import Proxy, Sentinel, wait_until
from tests.support.threads import run_in_thread


@pytest.fixture
def dedicated_sentinel():
    """Start a Sentinel deployment that the test may fail over."""
    with Sentinel() as deployment:
        yield deployment


def deny_role_changes(server):
    """Deny REPLICAOF on `server`, so that the sentinels cannot reconfigure it."""
    server.admin.execute_command("ACL SETUSER default -slaveof -replicaof")


@pytest.mark.usefixtures("idle_clients_stay_stale")
def test_locks_survive_manual_failover(dedicated_sentinel, create_services, prefix):
    idle_services = create_services(dedicated_sentinel.redis)
    for locks in idle_services:
        assert_hand_off_works(locks)
    with assert_locks_survive(dedicated_sentinel, create_services, prefix):
        new_primary = dedicated_sentinel.run_failover()

    # The cached topology of these services still names the demoted primary.
    for locks in idle_services:
        lease = locks.acquire("b", wait=10)
        assert new_primary.admin.get(prefix + "b") == lease.token.encode()
        lease.release()


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_locks_survive_primary_failure(dedicated_sentinel, create_services, prefix, fault):
    with assert_locks_survive(dedicated_sentinel, create_services, prefix):
        getattr(dedicated_sentinel.get_primary(), fault)()
        dedicated_sentinel.wait_until_converged()


@pytest.mark.usefixtures("idle_clients_stay_stale")
def test_old_primary_grants_no_lock_after_failover(dedicated_sentinel, create_services, prefix):
    stale_services = create_services(dedicated_sentinel.redis)
    for locks in stale_services:
        assert_hand_off_works(locks)
    old_primary = dedicated_sentinel.get_primary()
    old_primary.pause()
    dedicated_sentinel.wait_until_converged()
    leases = [
        locks.acquire(f"b{index}")
        for index, locks in enumerate(create_services(dedicated_sentinel.redis))
    ]

    # Paused sentinels can neither demote the old primary nor redirect its clients.
    for sentinel in dedicated_sentinel.sentinels:
        sentinel.pause()
    old_primary.resume()
    pairs = zip(stale_services, leases, strict=True)
    for attempt in [run_in_thread(locks.acquire, lease.name, wait=2.5) for locks, lease in pairs]:
        assert isinstance(attempt.exception(10), LockUnavailable)
    assert old_primary.get_replication_info()["role"] == "master"

    for sentinel in dedicated_sentinel.sentinels:
        sentinel.resume()
    for locks, lease in zip(stale_services, leases, strict=True):
        attempt = run_in_thread(locks.acquire, lease.name)
        lease.release()
        assert attempt.result(20).fence > lease.fence


@pytest.mark.usefixtures("idle_clients_stay_stale")
def test_old_primary_partitioned_with_one_replica_grants_no_lock(
    dedicated_sentinel, create_services
):
    old_primary, remaining_replica, promoted_replica = dedicated_sentinel.servers
    with Proxy(old_primary.port) as proxy:
        promoted_replica.admin.replicaof(HOST, proxy.port)
        wait_until(lambda: promoted_replica.get_replication_info()["master_link_status"] == "up")
        stale_services = create_services(dedicated_sentinel.redis)
        for locks in stale_services:
            assert_hand_off_works(locks)
        # A partition closes no connection, so `old_primary` still reports two replicas.
        proxy.pause_traffic()
        for server in old_primary, remaining_replica:
            deny_role_changes(server)
            server.pause()
        wait_until(lambda: dedicated_sentinel.get_primary() is promoted_replica, 30)
        lease = create_services(promoted_replica.redis)[0].acquire("b", wait=20)

        for sentinel in dedicated_sentinel.sentinels:
            sentinel.pause()
        for server in old_primary, remaining_replica:
            server.resume()
        attempts = [
            run_in_thread(locks.acquire, "b", shared=True, wait=2.5) for locks in stale_services
        ]
        for attempt in attempts:
            assert isinstance(attempt.exception(10), LockUnavailable)
        assert lease.held


def test_old_primary_grants_no_lock_after_lagging_replica_is_promoted(
    dedicated_sentinel, create_services
):
    services = create_services(dedicated_sentinel.redis)
    slow_replica = dedicated_sentinel.servers[1]
    for locks in services:
        assert_hand_off_works(locks)
    slow_replica.pause()
    for attempt in [run_in_thread(locks.acquire, "a", shared=True) for locks in services]:
        attempt.result(30).release()  # The grant succeeds without the paused replica.
    slow_replica.resume()
    slow_replica.admin.replicaof("NO", "ONE")  # This is the first step of a manual failover.
    wait_until(
        lambda: dedicated_sentinel.servers[0].get_replication_info()["connected_slaves"] == 1
    )

    for attempt in [run_in_thread(locks.try_acquire, "b", shared=True) for locks in services]:
        assert isinstance(attempt.exception(10), LockUnavailable)


@pytest.mark.parametrize(
    "restarted_indexes", [[1], [2], [1, 2]], ids=["promoted replica", "remaining replica", "both"]
)
@pytest.mark.usefixtures("idle_clients_stay_stale")
def test_old_primary_grants_no_lock_when_failover_follows_replica_reconnect(
    dedicated_sentinel, create_services, monkeypatch, restarted_indexes
):
    """The acknowledgement count does not decrease, so it cannot reveal the failover."""
    monkeypatch.setattr("lockframework.util.timing.CHECK_VALIDITY", 600)
    old_primary, promoted_replica, remaining_replica = dedicated_sentinel.servers
    for index in restarted_indexes:
        dedicated_sentinel.servers[index].kill()
    wait_until(
        lambda: (
            sum(replica["is_sdown"] for replica in dedicated_sentinel.get_sentinel_replicas())
            == len(restarted_indexes)
        )
    )
    stale_services = create_services(dedicated_sentinel.redis)
    for locks in stale_services:
        locks.acquire("a").release()

    for index in restarted_indexes:
        dedicated_sentinel.servers[index].restart()
    dedicated_sentinel.wait_until_converged()
    dedicated_sentinel.exclude_from_promotion(remaining_replica)
    # Extend the interval between the promotion and the reconfiguration of these servers.
    for server in old_primary, remaining_replica:
        deny_role_changes(server)
    dedicated_sentinel.force_failover()
    lease = create_services(promoted_replica.redis)[0].acquire("b")
    for attempt in [
        run_in_thread(locks.acquire, "b", shared=True, wait=1.5) for locks in stale_services
    ]:
        assert isinstance(attempt.exception(10), LockError)
    assert lease.held


@pytest.fixture
def create_confirmed_discovery(dedicated_sentinel, monkeypatch):
    """Return a function that creates a discovery and waits until it confirms the primary.

    `node_indexes` selects the configured sentinel nodes. Indexes 0 to 2 are the sentinels, and
    index 3 is a data server.
    """
    monkeypatch.setattr("lockframework.util.timing.DISCOVERY_TIMEOUT", 5)
    with ExitStack() as exit_stack:

        def create(*node_indexes):
            redis = dedicated_sentinel.redis
            nodes = [*redis["sentinel"]["nodes"], dedicated_sentinel.servers[0].address]
            redis["sentinel"]["nodes"] = [nodes[index] for index in node_indexes]
            new_discovery = exit_stack.enter_context(
                closing(create_discovery(Settings(redis=redis).redis, None))
            )
            wait_until(lambda: new_discovery.discover_topology().confirm_primaries())
            return new_discovery

        yield create


def start_stalled_failover(deployment):
    """Start a failover that the first sentinel leads and that cannot complete."""
    for server in deployment.servers:
        deny_role_changes(server)
    deployment.sentinels[0].admin.sentinel_set(deployment.MASTER, "failover-timeout", 600_000)
    wait_until(
        lambda: (
            deployment.request_failover()
            or any("promoted" in replica["flags"] for replica in deployment.get_sentinel_replicas())
        )
    )


@pytest.mark.parametrize("node_indexes", [(2, 1, 0), (2,), (2, 0), (2, 1, 3), (2, 1, 1)], ids=str)
def test_primary_is_not_confirmed_while_another_sentinel_leads_failover(
    dedicated_sentinel, create_confirmed_discovery, node_indexes
):
    discovery = create_confirmed_discovery(*node_indexes)
    start_stalled_failover(dedicated_sentinel)
    assert not discovery.discover_topology().confirm_primaries()

    dedicated_sentinel.sentinels[0].admin.sentinel_reset(dedicated_sentinel.MASTER)
    wait_until(lambda: discovery.discover_topology().confirm_primaries())


def test_unresponsive_peer_sentinel_does_not_confirm_primary_during_failover(
    dedicated_sentinel, create_confirmed_discovery
):
    discovery = create_confirmed_discovery(2, 1)
    _, unresponsive_sentinel, queried_sentinel = dedicated_sentinel.sentinels
    unresponsive_sentinel.admin.execute_command("ACL SETUSER default -ping")
    get_peers = partial(queried_sentinel.admin.sentinel_sentinels, dedicated_sentinel.MASTER)
    wait_until(lambda: any(peer["last-ok-ping-reply"] > 2000 for peer in get_peers()))
    start_stalled_failover(dedicated_sentinel)
    assert not discovery.discover_topology().confirm_primaries()


@pytest.mark.parametrize("node_indexes", [(2, 1, 0), (2, 1)], ids=str)
def test_reset_sentinel_does_not_confirm_primary_during_failover(
    dedicated_sentinel, create_confirmed_discovery, node_indexes
):
    discovery = create_confirmed_discovery(*node_indexes)
    start_stalled_failover(dedicated_sentinel)
    dedicated_sentinel.sentinels[2].admin.sentinel_reset(dedicated_sentinel.MASTER)
    assert not discovery.discover_topology().confirm_primaries()


def test_lease_survives_when_replica_misses_one_renewal(dedicated_sentinel, create_service):
    lease = create_service(dedicated_sentinel.redis).acquire("a", ttl=2.4)
    slow_replica = dedicated_sentinel.servers[1]
    primary = dedicated_sentinel.servers[0]
    slow_replica.pause()
    # The blocked client is the WAIT command that follows the renewal.
    wait_until(lambda: primary.admin.info("clients")["blocked_clients"])
    initial_wait_count = get_call_count(primary, "wait")
    wait_until(lambda: get_call_count(primary, "wait") > initial_wait_count)
    initial_time_left = lease.time_left
    slow_replica.resume()
    wait_until(lambda: not lease.held or lease.time_left > initial_time_left)
    assert lease.held


def test_locks_survive_rolling_restart(dedicated_sentinel, create_services, find_log_messages):
    services = create_services(dedicated_sentinel.redis)
    first_server, _, third_server = dedicated_sentinel.servers
    # The other two servers alternate as primary.
    dedicated_sentinel.exclude_from_promotion(third_server)
    leases = [locks.acquire("a", shared=True) for locks in services]
    dedicated_sentinel.run_failover()
    first_server.restart()
    dedicated_sentinel.wait_until_converged()
    wait_until(lambda: dedicated_sentinel.run_failover() is first_server, 60)

    def try_renew(lease):
        """After a full sync, a replica can take a second to receive and acknowledge writes."""
        with suppress(LockUnavailable):
            lease.renew()
            return True

    for lease in leases:
        wait_until(partial(try_renew, lease))
        lease.release()
    for locks in services:
        locks.acquire("a", wait=5).release()
    assert not find_log_messages("restarted without AOF")


def test_leases_survive_when_old_primary_restarts_empty_before_topology_refresh(
    dedicated_sentinel, create_services, prefix
):
    leases = [
        locks.acquire(str(index))
        for index, locks in enumerate(create_services(dedicated_sentinel.redis) * 2)
    ]
    old_primary = dedicated_sentinel.get_primary()
    with mock.patch.object(Topology, "request_refresh"):  # The client does not detect the failover.
        old_primary.kill()
        dedicated_sentinel.wait_until_converged()
        old_primary.restart()
        for lease in leases[:2]:
            with pytest.raises(LockUnavailable):
                lease.renew()
    for lease in leases:
        lease.release()
    wait_until(lambda: not dedicated_sentinel.get_primary().admin.keys(prefix + "?"))


def test_acquire_works_while_one_replica_and_one_sentinel_are_paused(
    dedicated_sentinel, create_services
):
    services = create_services(dedicated_sentinel.redis)
    for locks in services:
        assert_hand_off_works(locks)
    dedicated_sentinel.servers[1].pause()
    dedicated_sentinel.sentinels[0].pause()
    for locks in *services, *create_services(dedicated_sentinel.redis):
        locks.acquire("a", wait=15).release()
        assert locks.inspect("a").kind == "free"


def test_hand_off_works_while_one_sentinel_is_unreachable_from_client(create_services, sentinel):
    redis = sentinel.redis
    with Proxy(sentinel.sentinels[2].port) as proxy:
        proxy.pause_traffic()
        redis["sentinel"]["nodes"][2] = f"{HOST}:{proxy.port}"
        for locks in create_services(redis):
            assert_hand_off_works(locks)


def test_unknown_master_name_appears_in_error(create_service, sentinel):
    redis = sentinel.redis
    redis["sentinel"]["master"] = "mian"
    with pytest.raises(LockUnavailable, match="mian"):
        create_service(redis).acquire("a", wait=0.5)
