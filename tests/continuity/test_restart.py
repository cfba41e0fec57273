"""A server restarts and loses grants, while their holders keep running."""

import cProfile
import hashlib
import shutil

import pytest

from lockframework import LockUnavailable
from lockframework.protocol.epoch import get_recovered_marker
from tests.continuity.contention import (
    CONTENDER_TTL,
    count_held,
    open_background_connections,
    release_leases,
)
from tests.continuity.deployments import APP_LOGIN, build_user_config
from tests.support import Proxy, Server, wait_until

SMALLEST_ACL = (
    "~lock:* +eval +evalsha +time +get +set +del +exists +type +pttl +pexpire +pexpireat "
    "+zadd +zrem +zcard +zscore +zrange +zrangebyscore +zremrangebyscore"
)
NO_INFO_ACL = "~* &* +@all -@dangerous"


@pytest.mark.parametrize(
    ("permissions", "has_snapshot"),
    [("~* &* +@all", False), ("~* &* +@all", True), (NO_INFO_ACL, False), (SMALLEST_ACL, True)],
    ids=["empty", "old RDB", "empty, INFO denied", "old RDB, smallest ACL"],
)
def test_new_process_after_restart_is_not_a_second_holder(
    create_services, contention, permissions, has_snapshot
):
    with Server(config=[build_user_config(permissions)]) as server:
        redis = server.redis | APP_LOGIN
        holders = create_services(redis)
        release_leases(contention.hold_locks(holders))
        if has_snapshot:
            server.admin.save()
        lost_leases = contention.hold_locks(holders)
        server.restart()

        requests = contention.request_locks(create_services(redis, ttl=CONTENDER_TTL))
        leases = contention.assert_granted(requests)
        assert min(lease.fence for lease in leases) > max(lease.fence for lease in lost_leases)


def test_restart_with_aof_and_empty_disk_causes_no_second_holder(create_services, contention):
    with Server("--appendonly", "yes") as server:
        contention.hold_locks(create_services(server.redis))
        server.kill()
        for path in server.directory.glob("appendonly*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        server.restart()
        contenders = create_services(server.redis, ttl=CONTENDER_TTL)
        contention.assert_granted(contention.request_locks(contenders))


def test_holder_with_hung_connections_detects_replacement_server(
    create_services, contention, server, plain_server
):
    """A host that loses power closes no connection, and its successor has the same address."""
    plain_server.admin.config_set("requirepass", server.password)
    with Proxy(server.port) as proxy:
        redis = server.redis | {"port": proxy.port}
        contention.hold_locks(open_background_connections(create_services(redis)))
        server.pause()
        proxy.move_address(plain_server.port)
        contenders = create_services(redis, ttl=CONTENDER_TTL)
        contention.assert_granted(contention.request_locks(contenders))
        server.resume()


def test_running_client_protects_partitioned_holder_across_two_restarts(
    create_services, contention, server
):
    """Only the idle client can prove the loss. Each new process starts in a recovery period."""
    ttl = "4s"
    with Proxy(server.port) as proxy:
        idle_locks, _ = create_services(server.redis, ttl=ttl)
        idle_locks.acquire("other").release()
        contention.hold_locks(create_services(server.redis | {"port": proxy.port}, ttl=ttl))
        proxy.refuse_connections()
        for _ in range(2):
            server.restart()
            contenders = create_services(server.redis, ttl=ttl)
            contenders[0].inspect("other")
        contention.assert_granted(contention.request_locks(contenders))


def test_running_client_protects_partitioned_holder_after_primary_loads_old_rdb(
    create_services, contention, failover_pair
):
    """The RDB of a primary has a replication id, so its INFO resembles a promoted replica's."""
    ttl, primary = "4s", failover_pair.primary
    contenders = create_services(primary.redis, ttl=ttl)
    release_leases(contention.hold_locks(contenders))
    primary.admin.save()
    contention.hold_locks(create_services(failover_pair.redis, ttl=ttl))
    failover_pair.proxy.refuse_connections()
    primary.restart()
    contention.assert_granted(contention.request_locks(contenders))


def test_queued_waiters_are_not_second_holders_after_two_restarts(
    create_services, contention, server
):
    leases = contention.hold_locks(create_services(server.redis, ttl="4s"), renew=False)
    waiters = contention.enqueue_waiters(create_services(server.redis, ttl=CONTENDER_TTL))
    server.restart()
    wait_until(lambda: not count_held(leases))
    server.restart()
    contention.assert_granted(waiters)


def test_election_has_one_leader_across_restart(create_services, contention, server):
    def start_candidates(services):
        return [
            locks.campaign(f"leader:{index}", on_elected=contention.track_lease)
            for index, locks in enumerate(services)
        ]

    leaders = start_candidates(create_services(server.redis))
    wait_until(lambda: all(candidate.is_leader for candidate in leaders))
    server.restart()
    successors = start_candidates(create_services(server.redis, ttl=CONTENDER_TTL))
    wait_until(lambda: all(candidate.is_leader for candidate in successors))
    contention.assert_no_conflict()
    assert not any(candidate.is_leader for candidate in leaders)


def count_function_calls_per_cycle(locks):
    """Return the fewest function calls that this thread makes in one acquire and release."""
    call_counts = []
    for _ in range(20):
        with cProfile.Profile() as profile:
            locks.acquire("a").release()
        call_counts.append(sum(entry.callcount for entry in profile.getstats()))
    return min(call_counts)


def test_fast_path_resumes_after_restart(create_container, server):
    """The fast path sends the same requests as the other, so only the work shows which one runs."""
    locks = create_container(server.redis, ttl="1s").locks()
    initial_call_count = count_function_calls_per_cycle(locks)
    server.restart()
    wait_until(lambda: count_function_calls_per_cycle(locks) < initial_call_count * 1.1, 5)


def test_recent_loss_outlasts_missing_record(create_service, server, prefix):
    """The record is also missing after its Cluster slot has moved to another node."""
    locks = create_service(server.redis)
    lease = locks.acquire("a")
    server.restart()
    wait_until(lambda: not lease.held)
    wait_until(lambda: server.admin.script_exists(get_recovered_marker_sha(server))[0])
    server.admin.delete(f"{prefix}__lf1:epoch")
    wait_until(lambda: server.admin.exists(f"{prefix}__lf1:epoch"))
    with pytest.raises(LockUnavailable, match="has lost lock keys"):
        create_service(server.redis).acquire("a", wait=0)


def get_recovered_marker_sha(server):
    return hashlib.sha1(get_recovered_marker(server.admin.info()["run_id"])).hexdigest()
