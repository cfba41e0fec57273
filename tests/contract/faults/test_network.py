"""Lost replies, delayed requests, and an unreachable or unresponsive Redis server."""

import gc
import threading
import time

import pytest

from lockframework import LockLost, LockUnavailable
from tests.contract.context import DEFAULT_TIMEOUT
from tests.contract.lock_kinds import restrict_to_kinds, single_lock_kinds_only
from tests.support import wait_until
from tests.support.threads import run_in_thread

parametrize_reply_loss = pytest.mark.parametrize(
    "close", [True, False], ids=["connection_closed", "no_reply"]
)


@pytest.fixture
def short_timeout_client(proxy, context):
    """Return a client with a 250 ms request timeout, whose scripts Redis has already cached."""
    client = context.create_client(redis={"port": proxy.port, "timeout": "250ms"})
    client.run_critical_section()
    return client


def deliver_delayed_request(context, interceptor):
    """Forward the intercepted request, and wait until Redis has executed it."""

    def get_script_call_count():
        stats = context.redis.info("commandstats")
        return sum(stat["calls"] for name, stat in stats.items() if "eval" in name)

    assert interceptor.triggered.is_set()
    initial_call_count = get_script_call_count()
    interceptor.deliver_request()
    wait_until(lambda: get_script_call_count() > initial_call_count)


@parametrize_reply_loss
def test_lost_acquire_reply_leaves_no_orphaned_lock(
    context, proxy, short_timeout_client, other_client, close
):
    interceptor = proxy.drop_next_reply(context.lock_key, close)
    with short_timeout_client.hold_lock() as lease:
        assert interceptor.triggered.is_set()
        assert [holder.fence for holder in context.get_holders()] == [lease.fence]
        assert other_client.is_acquire_blocked()
    assert context.has_no_lock_state()


def test_lost_enqueue_reply_does_not_duplicate_queue_entry(
    context, proxy, short_timeout_client, other_client
):
    with other_client.hold_lock():
        assert short_timeout_client.is_acquire_blocked(wait=0.05)
        proxy.requests.clear()
        interceptor = proxy.drop_next_reply(context.lock_key, close=True)
        waiter = context.enqueue_waiter(short_timeout_client)
        assert interceptor.triggered.wait(DEFAULT_TIMEOUT)
        wait_until(lambda: sum(context.lock_key in request for request in proxy.requests) > 1)
        assert len(context.get_waiters()) == 1
    assert waiter.result()
    assert context.has_no_lock_state()


@parametrize_reply_loss
def test_lost_release_reply_is_not_reported_as_loss(
    context, proxy, short_timeout_client, other_client, close
):
    release_requested, loss_reported = threading.Event(), threading.Event()
    with short_timeout_client.hold_lock() as lease:
        lease.on_lost(loss_reported.set)
        waiter = context.enqueue_waiter(
            other_client, lambda: release_requested.wait(DEFAULT_TIMEOUT)
        )
        interceptor = proxy.drop_next_reply(context.lock_key, close)
    assert interceptor.triggered.is_set()
    assert context.create_client().is_acquire_blocked()
    release_requested.set()
    assert waiter.result()
    assert not loss_reported.is_set()


@pytest.mark.parametrize("outage_method", ["refuse_connections", "pause_traffic"])
def test_lease_survives_outage_of_one_third_ttl_during_renewal(
    proxy, client, other_client, outage_method
):
    with client.hold_lock(ttl=1.2) as lease:
        is_blocked_future = run_in_thread(other_client.is_acquire_blocked, wait=1.25)
        time.sleep(0.2)
        getattr(proxy, outage_method)()
        time.sleep(0.4)
        proxy.accept_connections()
        proxy.resume_traffic()
        assert is_blocked_future.result()
        assert lease.held


def test_acquire_on_unresponsive_server_fails_by_deadline_and_leaves_no_lock(
    context, proxy, client
):
    client.run_critical_section()
    proxy.pause_traffic()
    started_at = time.monotonic()
    with pytest.raises(LockUnavailable, match="unavailable") as exc_info:
        client.run_critical_section(wait=0.3)
    assert time.monotonic() - started_at < 0.3 + 1
    assert exc_info.value.__cause__
    proxy.resume_traffic()
    assert client.run_critical_section()
    wait_until(context.has_no_lock_state)


@single_lock_kinds_only
def test_try_acquire_raises_lock_unavailable_during_outage(proxy, client):
    proxy.refuse_connections()
    with pytest.raises(LockUnavailable):
        client.locks.try_acquire(client.lock_name, **client.mode.acquire_options)


def test_release_during_outage_completes_in_background(context, proxy, client):
    with client.hold_lock():
        proxy.refuse_connections()
    assert context.get_holders()
    proxy.accept_connections()
    wait_until(context.has_no_lock_state)


def test_partitioned_holder_detects_loss_before_next_holder_starts(proxy, client, other_client):
    loss_reported = threading.Event()
    with pytest.raises(LockLost, match="renewed"), client.hold_lock(ttl=0.4) as lease:
        lease.on_lost(loss_reported.set)
        proxy.pause_traffic()
        with other_client.hold_lock():
            assert not lease.held
            assert loss_reported.wait(DEFAULT_TIMEOUT)
            proxy.resume_traffic()


def test_delayed_acquire_request_after_release_does_not_lock(context, proxy, short_timeout_client):
    interceptor = proxy.buffer_next_request(context.lock_key)
    short_timeout_client.run_critical_section()
    deliver_delayed_request(context, interceptor)
    assert context.has_no_lock_state()


def test_delayed_acquire_request_after_cancellation_does_not_lock(
    context, proxy, short_timeout_client
):
    interceptor = proxy.buffer_next_request(context.lock_key)
    future = run_in_thread(short_timeout_client.run_critical_section, wait=0)
    assert interceptor.triggered.wait(DEFAULT_TIMEOUT)
    proxy.buffer_replies()
    assert isinstance(future.exception(), LockUnavailable)
    proxy.resume_traffic()
    wait_until(lambda: "__lf1:m:stock" in context.get_stored_keys() and context.has_no_lock_state())
    deliver_delayed_request(context, interceptor)
    assert context.has_no_lock_state()


def test_delayed_release_request_does_not_affect_next_holder(
    context, proxy, short_timeout_client, other_client
):
    with short_timeout_client.hold_lock():
        interceptor = proxy.buffer_next_request(context.lock_key)
    with short_timeout_client.hold_lock():
        deliver_delayed_request(context, interceptor)
        assert other_client.is_acquire_blocked()


def test_delayed_renew_request_after_release_does_not_restore_lock(
    context, proxy, short_timeout_client
):
    with short_timeout_client.hold_lock() as lease:
        interceptor = proxy.buffer_next_request(context.lock_key)
        renewal_future = run_in_thread(lease.renew)
        assert interceptor.triggered.wait(DEFAULT_TIMEOUT)
    renewal_future.exception()
    deliver_delayed_request(context, interceptor)
    wait_until(context.has_no_lock_state)


@restrict_to_kinds("exclusive")
def test_delayed_heartbeat_after_release_does_not_requeue_waiter(
    context, proxy, short_timeout_client, other_client
):
    with other_client.hold_lock():
        assert short_timeout_client.is_acquire_blocked(wait=0.05)
        waiter = context.enqueue_waiter(short_timeout_client)
        interceptor = proxy.buffer_next_request(context.lock_key)
        assert interceptor.triggered.wait(DEFAULT_TIMEOUT)
    assert waiter.result()
    with other_client.hold_lock():
        deliver_delayed_request(context, interceptor)
        assert not context.get_waiters()
    assert context.has_no_lock_state()


@restrict_to_kinds("exclusive")
def test_lease_dropped_after_retried_acquire_expires_without_cyclic_gc(
    context, proxy, client, other_client
):
    def acquire_and_drop_lease():
        lease = client.acquire_lease(ttl=0.3)
        assert lease.held

    proxy.drop_next_reply(context.lock_key, close=True)
    gc.disable()
    try:
        started_at = time.monotonic()
        acquire_and_drop_lease()
        assert other_client.run_critical_section().entered_at - started_at > 0.29
    finally:
        gc.enable()
