"""Request count, thread count and memory use with many waiters or many leases."""

import asyncio
import resource
import sys
import threading
import time
from contextlib import ExitStack
from unittest import mock

import pytest

from lockframework.engine import scheduler
from tests.contract.lock_kinds import LOCK_KINDS, asyncio_only, restrict_to_kinds
from tests.support import wait_until
from tests.support.threads import run_in_thread


def hold_ten_thousand_leases(client, send_message):
    """Hold 2500 each of exclusive locks, read locks, permits and names of one `lock_all`."""

    def get_resource_usage():
        """Return the thread count and the peak resident set size in bytes."""
        peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return threading.active_count(), peak_rss * (1 if sys.platform == "darwin" else 1024)

    with client.hold_lock(ttl=6) as first_lease:
        first_lease.renew()
        initial_thread_count, initial_bytes = get_resource_usage()
        leases = [
            client.locks.acquire(
                f"{kind}:{index}", ttl=6, **LOCK_KINDS[kind].client_mode.acquire_options
            )
            for kind in ("exclusive", "read_write", "semaphore")
            for index in range(2500)
        ]
        with client.locks.lock_all(map(str, range(2500)), ttl=6) as multi_lock_leases:
            leases += multi_lock_leases.values()
            time.sleep(6.5)
            thread_count, peak_bytes = get_resource_usage()
            send_message(
                (
                    sum(lease.held for lease in leases),
                    thread_count - initial_thread_count,
                    peak_bytes - initial_bytes,
                )
            )
            time.sleep(60)


def test_each_grant_costs_two_requests_regardless_of_queue_length(
    context, proxy, client, other_client
):
    with other_client.hold_lock():
        assert client.is_acquire_blocked(wait=0.05)  # This wait opens the subscription.
        started_at, initial_request_count = time.monotonic(), len(proxy.requests)
        waiters = [context.enqueue_waiter(client) for _ in range(20)]
    for waiter in waiters:
        waiter.result()
    lock_request_count = b"".join(proxy.requests[initial_request_count:]).count(context.lock_key)
    max_heartbeat_count = int(time.monotonic() - started_at) + 1
    # If a heartbeat reply arrives before a grant notification, that waiter repeats its request.
    assert 40 <= lock_request_count <= 40 + 2 * max_heartbeat_count


@restrict_to_kinds("exclusive")
def test_grants_after_long_wait_do_not_each_wake_scheduler(context, client, other_client):
    with mock.patch.object(
        scheduler, "collect_due_tasks", wraps=scheduler.collect_due_tasks
    ) as collect_due_tasks_spy:
        with other_client.hold_lock():
            waiters = [
                run_in_thread(client.run_critical_section, lambda: time.sleep(0.001))
                for _ in range(60)
            ]
            wait_until(lambda: sum(entry.waited > 1.1 for entry in context.get_waiters()) == 60)
            collect_due_tasks_spy.reset_mock()
        for waiter in waiters:
            waiter.result()
    assert collect_due_tasks_spy.call_count < 20


def test_200_waiters_on_4_connections_send_few_requests_and_do_not_block_renewal(
    context, proxy, other_client
):
    client = context.create_client(redis={"port": proxy.port, "pool": {"max_active": 4}})
    with other_client.hold_lock():
        with client.locks.lock("another", ttl=1.2):
            waiters = [run_in_thread(client.run_critical_section, wait=60) for _ in range(200)]
            wait_until(lambda: len(context.get_waiters()) == 200)
            initial_request_count = proxy.request_count
            time.sleep(1.3)
            # Renewals, heartbeats and server checks each need a few, for any waiter count.
            assert proxy.request_count - initial_request_count < 25
        assert "another" not in context.get_stored_keys()
    assert len({waiter.result().fence for waiter in waiters}) == 200


def test_exhausted_application_pool_does_not_block_renewal_or_release(
    context, other_client, runtime
):
    client = context.create_client(redis={"pool": {"max_active": 4}})
    redis_provider = (
        client.container.async_redis if runtime == "asyncio" else client.container.redis
    )
    pool = client.run_in_runtime(lambda: redis_provider().connection_pool)
    with ExitStack() as borrowed_connections:
        for _ in range(4):
            borrowed_connections.callback(
                client.run_in_runtime, pool.release, client.run_in_runtime(pool.get_connection)
            )
        with client.hold_lock(ttl=0.6):
            assert other_client.is_acquire_blocked(wait=0.7)
        assert context.has_no_lock_state()


@pytest.mark.alone
@restrict_to_kinds("exclusive")
def test_ten_thousand_leases_stay_held_with_bounded_threads_and_memory(context):
    holder = context.start_subprocess(hold_ten_thousand_leases)
    held_count, added_thread_count, added_bytes = holder.receive_message(timeout=60)
    assert held_count == 10_000
    assert added_thread_count <= 2
    assert added_bytes < 20e6
    assert sum(not key.startswith("__lf") for key in context.get_stored_keys()) == 1 + 10_000


@restrict_to_kinds("exclusive")
@asyncio_only
def test_requests_in_one_loop_iteration_are_batched_after_first_few(proxy, client):
    client.run_critical_section()
    initial_request_count, locks = proxy.request_count, client.container.async_locks()
    leases = client.run_in_runtime(
        lambda: asyncio.gather(*(locks.acquire(str(index)) for index in range(30)))
    )
    assert all(lease.held for lease in leases)
    # The first few requests are written individually, and the rest share one write.
    assert proxy.request_count - initial_request_count <= 7
