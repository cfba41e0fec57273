"""Operations from outside a critical section: token release, inspect, force release, shutdown."""

import os
import socket
import threading
import time

import pytest

from lockframework import LockLost, LockUnavailable
from tests.contract.context import DEFAULT_TIMEOUT
from tests.contract.lock_kinds import single_lock_kinds_only
from tests.support import wait_until
from tests.support.threads import run_in_thread


@single_lock_kinds_only
def test_detached_lease_is_released_by_other_client_only_with_its_token(
    context, client, other_client
):
    released_lease = client.acquire_lease()
    released_lease.release()
    with client.acquire_lease() as lease:
        token = lease.detach()
    assert (token, lease.held) == (lease.token, False)
    waiter = context.enqueue_waiter(other_client)
    for invalid_token in released_lease.token, token[1:], "", "é":
        assert other_client.locks.release(client.lock_name, invalid_token) is False
    assert other_client.locks.release("another", token) is False
    assert context.get_waiters()
    assert other_client.locks.release(client.lock_name, token) is True
    assert waiter.result()
    assert other_client.locks.release(client.lock_name, token) is False


@single_lock_kinds_only
def test_detached_lease_is_not_renewed(client, other_client):
    started_at = time.monotonic()
    lease = client.acquire_lease(ttl=0.3)
    lease.detach()
    assert other_client.run_critical_section().entered_at - started_at > 0.29


@single_lock_kinds_only
def test_release_by_token_ends_local_lease(context, client):
    lease = client.acquire_lease()
    assert client.locks.release(client.lock_name, lease.token) is True
    assert not lease.held
    assert context.has_no_lock_state()


def test_inspect_returns_holders_and_waiters_in_queue_order(context, client, other_client, kind):
    free_info = client.locks.inspect("another")
    assert (free_info.kind, free_info.holders, free_info.queue) == ("free", (), ())
    with client.hold_lock(ttl=20) as lease:
        waiters = [context.enqueue_waiter(contender) for contender in (other_client, client)]
        info = other_client.locks.inspect(client.lock_name)
    assert (info.name, info.kind, info.limit) == (
        client.lock_name,
        kind.client_mode.kind_name,
        kind.client_mode.limit,
    )
    *reserved_holders, holder = info.holders
    assert len(reserved_holders) == kind.reserved_permit_count
    assert (holder.host, holder.pid) == (socket.gethostname(), os.getpid())
    assert holder.fence == lease.fence
    assert 0 < holder.age < DEFAULT_TIMEOUT < holder.time_left <= 20
    assert [waiter.kind for waiter in info.queue] == [
        kind.other_mode.kind_name,
        kind.client_mode.kind_name,
    ]
    assert info.queue[0].waited > info.queue[1].waited > 0
    assert all(waiter.result() for waiter in waiters)


def test_force_release_stops_renewal_and_lets_lease_expire(client, other_client):
    assert other_client.locks.force_release("another") is False
    started_at = time.monotonic()
    with pytest.raises(LockLost, match="force-released"), client.hold_lock(ttl=0.6) as lease:
        assert other_client.locks.force_release(client.lock_name) is True
        with other_client.hold_lock():
            assert time.monotonic() - started_at > 0.59
            assert not lease.held


def test_force_release_now_grants_lock_to_next_waiter_immediately(context, client, other_client):
    with pytest.raises(LockLost), client.hold_lock():
        waiter = context.enqueue_waiter(other_client)
        assert other_client.locks.force_release(client.lock_name, now=True) is True
        assert waiter.result()


def test_force_release_of_previous_holders_does_not_revoke_current_holder(
    context, client, other_client
):
    with client.hold_lock():
        previous_holders = context.get_holders()
    with other_client.hold_lock():
        assert (
            client.locks.force_release(client.lock_name, now=True, holders=previous_holders)
            is False
        )
        assert client.is_acquire_blocked()


def test_shutdown_cancels_waiters_and_rejects_new_acquires(context, client, other_client):
    with other_client.hold_lock():
        waiter = context.enqueue_waiter(client)
        client.container.shutdown_resources()
        assert not context.get_waiters()
        with pytest.raises(LockUnavailable, match="shut down"):
            waiter.result()
    with pytest.raises(LockUnavailable, match="shut down"):
        client.run_critical_section()
    assert context.has_no_lock_state()


def test_shutdown_waits_for_critical_section_to_finish_and_release(context, other_client):
    client = context.create_client(shutdown_grace="10s")
    section_entered, release_requested = threading.Event(), threading.Event()
    holder_future = run_in_thread(
        client.run_critical_section,
        lambda: (section_entered.set(), release_requested.wait(DEFAULT_TIMEOUT)),
    )
    assert section_entered.wait(DEFAULT_TIMEOUT)
    shutdown_future = run_in_thread(client.container.shutdown_resources)
    wait_until(lambda: run_in_thread(lambda: client.locks.acquire("another").release()).exception())
    assert other_client.is_acquire_blocked()
    assert not shutdown_future.done()
    release_requested.set()
    assert holder_future.result()
    shutdown_future.result()
    assert context.has_no_lock_state()


def test_shutdown_does_not_release_lock_during_critical_section(client, other_client):
    with pytest.raises(LockLost, match="shut down"), client.hold_lock() as lease:
        client.container.shutdown_resources()
        assert not lease.held
        assert other_client.is_acquire_blocked()
