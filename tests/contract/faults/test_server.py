"""Deleted keys, flushed data and scripts, dropped connections, ACL limits and closed loops."""

import asyncio
import threading

import pytest

from lockframework import LockLost
from tests.contract.lock_kinds import asyncio_only, restrict_to_kinds
from tests.support import wait_until
from tests.support.threads import run_in_thread


def test_deleted_key_is_detected_by_next_renewal(context, client):
    loss_reported = threading.Event()
    with pytest.raises(LockLost, match="deleted"), client.hold_lock(ttl=1.2) as lease:
        lease.on_lost(loss_reported.set)
        context.delete_lock_key()
        assert loss_reported.wait(2 * 1.2 / 3 - 0.05)  # Ends before the second renewal.
        assert not lease.held
    assert context.has_no_lock_state()


def test_fences_keep_increasing_after_flushall(context, client, other_client):
    first_grant = client.run_critical_section()
    context.redis.flushall()
    assert other_client.run_critical_section().fence > first_grant.fence


@restrict_to_kinds("exclusive", "read_write")
def test_waiters_requeue_after_flushall(context, client, other_client):
    with pytest.raises(LockLost), other_client.hold_lock() as lease:
        waiter = context.enqueue_waiter(client)
        context.redis.flushall()
    assert waiter.result().fence > lease.fence


def test_queue_order_survives_dropped_connections_and_script_flush(
    context, proxy, client, other_client
):
    def get_subscribed_channels():
        return set(context.redis.pubsub_channels(context.prefix + "*"))

    with other_client.hold_lock():
        first_waiter = context.enqueue_waiter(client)
        second_waiter = context.enqueue_waiter(other_client)
        context.redis.script_flush()
        initial_request_count = len(proxy.requests)
        proxy.drop_connections()
        wait_until(
            lambda: any(
                context.lock_key in request for request in proxy.requests[initial_request_count:]
            )
        )
        wait_until(lambda: len(get_subscribed_channels()) == 2)
    assert first_waiter.result().fence < second_waiter.result().fence
    assert context.has_no_lock_state()


def test_locking_works_for_acl_user_without_channels_or_info(context, kind):
    acl_rules = "reset on >secret ~lock:* resetchannels +@all -@dangerous -info"
    context.redis.execute_command("ACL", "SETUSER", "limited", *acl_rules.split())
    credentials = {"username": "limited", "password": "secret"}
    client = context.create_client(kind.client_mode, credentials)
    other_client = context.create_client(kind.other_mode, credentials)
    unrestricted_client = context.create_client(kind.other_mode)
    with other_client.hold_lock() as lease:
        waiters = [
            context.enqueue_waiter(contender)
            for contender in (client, other_client, unrestricted_client)
        ]
        lease.renew()
        assert len(client.locks.inspect(client.lock_name).queue) == 3
    fences = [waiter.result().fence for waiter in waiters]
    assert fences == sorted(fences)
    assert context.has_no_lock_state()


@asyncio_only
def test_async_service_works_with_new_event_loop_per_call(context, proxy, client, other_client):
    locks = client.container.async_locks()
    for _ in range(10):
        context_manager = client.mode.create_context_manager(locks, client.lock_name)
        with other_client.hold_lock():
            enter_future = run_in_thread(asyncio.run, context_manager.__aenter__())
            wait_until(context.get_waiters)
        enter_future.result()
        assert other_client.is_acquire_blocked()
        asyncio.run(context_manager.__aexit__(None, None, None))
        assert context.has_no_lock_state()
    lease = asyncio.run(locks.acquire(client.lock_name, **client.mode.acquire_options))
    asyncio.run(lease.renew())
    lease.check()  # check() and detach() need no event loop.
    assert asyncio.run(locks.release(client.lock_name, lease.detach()))
    wait_until(lambda: proxy.connection_count <= 3)
