"""Breaks under Sentinel and Cluster, and a sharded endpoint that is configured as a plain host."""

import pytest

from tests.continuity.contention import (
    CONTENDER_TTL,
    count_held,
    open_background_connections,
    release_leases,
)
from tests.continuity.deployments import disconnect_replica
from tests.support import Cluster, Sentinel, wait_until
from tests.support.topologies import ClusterNode

# With this tag, every lock is on the one Cluster primary that a test makes fail.
GROUP = "{x}"


@pytest.mark.usefixtures("require_cluster_support")
def test_host_that_is_sharded_works_with_same_lock_keys(create_services, contention, prefix):
    with ClusterNode() as node:
        node.run_cluster_command("ADDSLOTSRANGE", 0, 16383)
        node.admin.config_set("cluster-announce-ip", node.redis["host"])
        wait_until(lambda: b"cluster_state:ok" in node.run_cluster_command("INFO"))
        leases = contention.hold_locks(create_services(node.redis))
        assert all(node.admin.exists(prefix + lease.name) for lease in leases)

        cluster_redis = {"password": node.password, "cluster": {"nodes": [node.address]}}
        for redis in cluster_redis, node.redis:
            waiters = contention.enqueue_waiters(create_services(redis))
            release_leases(leases)
            leases = contention.assert_granted(waiters)
            release_leases(leases)
            leases = contention.hold_locks(create_services(redis))


def test_new_process_after_sentinel_primary_restart_is_not_a_second_holder(
    create_services, contention
):
    with Sentinel(down_after=60) as sentinel:
        contention.hold_locks(create_services(sentinel.redis))
        sentinel.get_primary().restart()
        contenders = create_services(sentinel.redis, ttl=CONTENDER_TTL)
        contention.assert_granted(contention.request_locks(contenders))


@pytest.mark.usefixtures("require_cluster_support")
def test_cluster_primary_restart_loses_only_its_own_leases(create_services, contention, prefix):
    with Cluster(node_timeout=60) as cluster:
        holders, primary = create_services(cluster.redis), cluster.get_primary(GROUP)
        contention.hold_locks(holders, GROUP)
        other_leases = [
            lease
            for lease in contention.hold_locks(holders)
            if cluster.get_primary(prefix + lease.name) is not primary
        ]
        primary.restart()
        contenders = create_services(cluster.redis, ttl=CONTENDER_TTL)
        contention.assert_granted(contention.request_locks(contenders, GROUP))
        assert count_held(other_leases) == len(other_leases) > 0


@pytest.mark.usefixtures("require_cluster_support")
def test_cluster_takeover_by_replica_that_missed_grants_causes_no_second_holder(
    create_services, contention
):
    with Cluster(node_timeout=60) as cluster:
        holders, primary = create_services(cluster.redis), cluster.get_primary(GROUP)
        (replica,) = cluster.get_replicas(primary)
        release_leases(
            contention.hold_locks(open_background_connections(holders), "earlier:" + GROUP)
        )
        disconnect_replica(primary, replica)
        contention.hold_locks(holders, GROUP)
        primary.pause()
        replica.run_cluster_command("FAILOVER", "TAKEOVER")
        wait_until(lambda: cluster.get_primary(GROUP) is replica)
        contenders = create_services(cluster.redis, ttl=CONTENDER_TTL)
        contention.assert_granted(contention.request_locks(contenders, GROUP))


@pytest.mark.usefixtures("require_cluster_support")
def test_migration_of_slots_with_internal_keys_loses_no_lease(create_services, contention, prefix):
    with Cluster(node_timeout=60) as cluster:
        holders = create_services(cluster.redis)
        leases = contention.hold_locks(holders)
        keys = [key for node in cluster.primaries for key in node.admin.keys(f"{prefix}*epoch")]
        assert keys
        for key in keys:
            cluster.migrate_slot(key)

        for services in holders, create_services(cluster.redis):
            release_leases(contention.hold_locks(services, "new:", wait=3))
            contention.assert_not_granted(contention.request_locks(services, wait=0))
        release_leases(leases)


@pytest.mark.usefixtures("require_cluster_support")
def test_other_slots_stay_available_while_epoch_slot_migrates(create_services, contention, prefix):
    with Cluster(node_timeout=60) as cluster:
        leases = contention.hold_locks(create_services(cluster.redis), GROUP)
        (epoch_key,) = cluster.get_primary(GROUP).admin.keys(f"{prefix}*epoch")

        def use_locks():
            new_services = create_services(cluster.redis)
            release_leases(contention.hold_locks(new_services, "new:" + GROUP, wait=3))
            for lease in leases:
                lease.renew()

        cluster.migrate_slot(epoch_key, use_locks)
        assert count_held(leases) == len(leases)
