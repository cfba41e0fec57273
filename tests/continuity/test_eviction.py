"""Servers that evict the keys of held locks."""

from itertools import product

import pytest

from lockframework import ConfigError
from tests.continuity.contention import release_leases
from tests.continuity.deployments import (
    APP_LOGIN,
    enable_eviction,
    evict_keys,
    set_user_permissions,
)
from tests.support import Cluster, Sentinel
from tests.support.resp_proxy import RespProxy
from tests.support.service_profiles import SERVICE_PROFILES

# With this tag, every lock is on the one Cluster primary that a test makes evict or fail.
GROUP = "{x}"


def assert_leases_exclude_writers(leases, services):
    for lease, locks in product(leases, services):
        assert locks.try_acquire(lease.name) is None
        assert lease.held


def assert_locks_survive_eviction(contention, create_services, redis, primary):
    """Evict the keys of held locks, before and after waiters have queued for them."""
    leases = contention.hold_locks(create_services(redis), GROUP)
    evict_keys(primary)
    contenders = create_services(redis)
    contention.assert_not_granted(contention.request_locks(contenders, GROUP, wait=0))

    waiters = contention.enqueue_waiters(contenders, GROUP)
    evict_keys(primary)
    for lease in leases:
        lease.renew()
    evict_keys(primary)
    assert not any(waiter.done() for waiter in waiters)
    release_leases(leases)

    leases = contention.assert_granted(waiters)
    evict_keys(primary)
    assert_leases_exclude_writers(leases, contenders)
    return leases


def test_locks_survive_eviction(create_services, contention, server):
    enable_eviction(server)
    assert_locks_survive_eviction(contention, create_services, server.redis, server)


@pytest.mark.parametrize("topology_class", [Sentinel, Cluster])
def test_locks_survive_eviction_and_then_failover(
    request, create_services, contention, topology_class
):
    if topology_class is Cluster:
        request.getfixturevalue("require_cluster_support")
    with topology_class() as topology:
        for server in topology.servers:
            enable_eviction(server)
        primary = topology.get_primary(GROUP)
        leases = assert_locks_survive_eviction(contention, create_services, topology.redis, primary)
        topology.run_failover(GROUP)
        assert_leases_exclude_writers(leases, create_services(topology.redis))
        for lease in leases:
            lease.renew()


def test_locks_survive_eviction_when_info_hides_maxmemory(create_services, contention, server):
    enable_eviction(server)
    with RespProxy(server.port, SERVICE_PROFILES["redis_cloud"]) as proxy:
        redis = server.redis | {"port": proxy.port}
        assert_locks_survive_eviction(contention, create_services, redis, server)


def test_locks_survive_eviction_when_info_is_denied(create_services, contention, server):
    enable_eviction(server)
    set_user_permissions(server, "~* &* +@all -@dangerous")
    assert_locks_survive_eviction(contention, create_services, server.redis | APP_LOGIN, server)


def test_enabling_eviction_does_not_make_queued_waiter_a_second_holder(
    create_services, contention, server, prefix
):
    leases = contention.hold_locks(create_services(server.redis))
    # This wait is longer than a heartbeat interval, and than the recovery period.
    waiters = contention.enqueue_waiters(create_services(server.redis), wait=3.5)
    enable_eviction(server)
    # This imitates an eviction that selects the lock keys, and keeps the queues.
    server.admin.delete(*(prefix + lease.name for lease in leases))
    contention.assert_no_conflict_after(waiters)


def test_leases_from_before_eviction_was_enabled_survive_later_eviction(
    create_services, contention, server
):
    leases = contention.hold_locks(create_services(server.redis), max_hold=29)
    enable_eviction(server)
    contenders = create_services(server.redis)
    contenders[0].acquire("other").release()
    evict_keys(server)
    contention.assert_not_granted(contention.request_locks(contenders, wait=0))
    release_leases(leases)


def test_allkeys_policy_is_refused_with_advice_for_a_cache(create_services, server):
    enable_eviction(server, "allkeys-lru")
    for locks in create_services(server.redis):
        with pytest.raises(ConfigError, match=r"allkeys-lru.*volatile-"):
            locks.acquire("a")
