"""Server restarts, with and without AOF persistence."""

import threading
import time

import pytest

from lockframework import LockLost, LockUnavailable
from tests.production.lock_helpers import assert_hand_off_works, enqueue_waiter
from tests.support import Sentinel, Standalone, wait_until


def test_acquire_after_restart_is_rejected_until_lost_leases_expire(
    create_service, server, find_log_messages
):
    locks = create_service(server.redis, ttl="2s")
    assert_hand_off_works(locks)
    lost_lease = create_service(server.redis, ttl="2s").acquire("a", renew=False)
    restarted_at = time.monotonic()
    server.restart()

    with pytest.raises(LockUnavailable, match="restarted"):
        locks.try_acquire("a")
    lease = locks.acquire("a")
    assert time.monotonic() - restarted_at >= 2
    assert not lost_lease.held
    assert lease.fence > lost_lease.fence
    assert find_log_messages("restarted without AOF")


def test_waiter_after_restart_waits_for_longer_ttl_of_observed_holder(create_service, server):
    lost_lease = create_service(server.redis).acquire("a", ttl=3, renew=False)
    acquired_at = time.monotonic()
    waiter = enqueue_waiter(create_service(server.redis, ttl="500ms"), "a")
    server.restart()
    assert waiter.result(15).fence > lost_lease.fence
    assert time.monotonic() - acquired_at > 2.9


def test_holder_detects_restart_before_next_renewal(create_service, server):
    lease, lost_event = create_service(server.redis).acquire("a", ttl=600), threading.Event()
    lease.on_lost(lost_event.set)
    server.restart()
    assert lost_event.wait(10)
    with pytest.raises(LockLost):
        lease.release()


def test_release_immediately_after_restart_raises_lock_lost(create_service, server):
    lease = create_service(server.redis).acquire("a")
    server.restart()
    with pytest.raises(LockLost):
        lease.release()


def test_client_that_first_connects_after_restart_waits_only_for_recovery_period(
    create_container, create_service, server
):
    earlier_container = create_container(server.redis)
    earlier_fence = earlier_container.locks().acquire("a").fence
    earlier_container.shutdown_resources()
    server.restart()
    started_at = time.monotonic()
    assert create_service(server.redis).try_acquire("a").fence > earlier_fence
    assert 2 <= time.monotonic() - started_at < 10


def test_dropped_connection_is_not_treated_as_restart(create_service, server, find_log_messages):
    locks = create_service(server.redis)
    assert_hand_off_works(locks)
    server.admin.client_kill_filter(_type="normal")
    assert locks.try_acquire("a")
    assert not find_log_messages("restarted")


def test_leases_and_waiters_survive_restart_with_aof(create_service, find_log_messages):
    # Loading is slowed down because INFO reports AOF as disabled while the server loads.
    slow_load_args = "--key-load-delay", "50"
    with Standalone(
        "--appendonly", "yes", "--appendfsync", "always", *slow_load_args
    ) as deployment:
        with deployment.create_client().pipeline(transaction=False) as pipeline:
            for _ in range(5000):
                pipeline.incr("padding")
            pipeline.execute()
        locks = create_service(deployment.redis)
        lease = locks.acquire("a")
        waiter = enqueue_waiter(create_service(deployment.redis), "a")
        deployment.server.restart()

        assert locks.try_acquire("b")
        lease.renew()
        assert not waiter.done()
        lease.release()
        assert waiter.result(10).fence > lease.fence
        assert not find_log_messages("restarted")


def test_sentinel_primary_restart_without_failover_is_treated_as_data_loss(
    create_services, find_log_messages
):
    """A primary that restarts before a failover replicates its empty data set to its replicas."""
    with Sentinel(down_after=60) as deployment:
        services = create_services(deployment.redis, ttl="3s")
        for locks in services:
            assert_hand_off_works(locks)
        lost_lease = services[0].acquire("a")
        restarted_at = time.monotonic()
        deployment.get_primary().restart()
        wait_until(lambda: not lost_lease.held)
        for locks in reversed(services):
            locks.acquire("a", wait=30).release()
            assert time.monotonic() - restarted_at >= 3
        assert find_log_messages("restarted without AOF")
