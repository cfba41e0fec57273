"""Mutual exclusion, grant order, and the keys that remain in Redis after release."""

import math
import os
import re
import threading
import time
from datetime import timedelta

import pytest

from lockframework import LockTimeout
from tests.contract.lock_kinds import single_lock_kinds_only
from tests.support.threads import run_in_thread

SPECIAL_CHARACTER_NAMES = [
    "}",
    "a{b",
    "{}",
    "{a}{b}",
    " a b ",
    "a\r\nb",
    "*?[a]\\",
    "склад 🔒",
    "\0",
    "é" * 512,
]


def test_holder_blocks_conflicting_client_until_release(client, other_client):
    for holder, contender in (client, other_client), (other_client, client):
        with holder.hold_lock() as lease:
            assert lease.held
            assert contender.is_acquire_blocked()
        assert not lease.held
        assert not contender.is_acquire_blocked()


def test_contended_critical_sections_do_not_overlap_and_fences_increase(client, other_client):
    entry_fences, exit_fences = [], []

    def acquire_repeatedly(contender):
        for _ in range(8):
            with contender.hold_lock() as lease:
                entry_fences.append(lease.fence)
                time.sleep(0.001)
                exit_fences.append(entry_fences[-1])

    for worker in [
        run_in_thread(acquire_repeatedly, contender)
        for contender in (client, other_client, other_client)
    ]:
        worker.result()
    assert len(entry_fences) == 24
    assert entry_fences == exit_fences == sorted(set(entry_fences))


def test_waiters_are_granted_in_fifo_order_before_new_client(context, client, other_client):
    with client.hold_lock():
        waiters = [
            context.enqueue_waiter(contender)
            for contender in (other_client, client, other_client, other_client, client)
        ]
    late_grant = other_client.run_critical_section()
    start_times = [waiter.result().entered_at for waiter in waiters] + [late_grant.entered_at]
    assert start_times == sorted(start_times)


def test_release_atomically_grants_lock_to_next_waiter(context, client, other_client):
    release_requested = threading.Event()
    with other_client.hold_lock():
        waiter = context.enqueue_waiter(client, release_requested.wait, wait=math.inf)
    holders = context.get_holders()
    release_requested.set()
    assert [holder.fence for holder in holders] == [waiter.result().fence]


def test_acquire_timeout_error_includes_lock_name_and_holder_pid(context, client, other_client):
    with other_client.hold_lock():
        started_at = time.monotonic()
        with pytest.raises(LockTimeout, match=f"'stock'.* {os.getpid()} "):
            client.run_critical_section(
                lambda: pytest.fail("the body ran without the lock"),
                wait=timedelta(milliseconds=50),
            )
        assert 0.05 <= time.monotonic() - started_at < 2
        assert not context.get_waiters()
    assert context.has_no_lock_state()


@single_lock_kinds_only
def test_try_acquire_returns_none_when_busy_and_waits_only_with_wait_option(
    context, client, other_client
):
    with other_client.hold_lock():
        started_at = time.monotonic()
        assert client.locks.try_acquire(client.lock_name, **client.mode.acquire_options) is None
        assert time.monotonic() - started_at < 2
        assert (
            client.locks.try_acquire(client.lock_name, wait=0.02, **client.mode.acquire_options)
            is None
        )
        pending_acquire = run_in_thread(
            client.locks.try_acquire, client.lock_name, wait=10, **client.mode.acquire_options
        )
    with pending_acquire.result() as lease:
        assert lease.held
        assert other_client.is_acquire_blocked()
    assert context.has_no_lock_state()


def test_lock_and_set_nx_client_exclude_each_other(context, client):
    context.release_reserved_permits()
    with client.hold_lock():
        assert not context.redis.set(context.lock_key, "theirs", nx=True, px=30_000)
    assert context.redis.set(context.lock_key, "theirs", nx=True, px=30_000)
    waiter = context.enqueue_waiter(client)
    assert context.redis.get(context.lock_key) == b"theirs"
    context.delete_lock_key()
    assert waiter.result()


def test_names_with_special_characters_are_distinct_locks(context, client, other_client):
    with client.locks.lock_all(name[:-1] + "~" for name in SPECIAL_CHARACTER_NAMES):
        for name in SPECIAL_CHARACTER_NAMES:
            context.set_lock_name(name)
            client.lock_name = other_client.lock_name = name
            with client.hold_lock(wait=0):
                assert context.redis.exists(context.lock_key)
                waiter = context.enqueue_waiter(other_client)
            assert waiter.result()


def test_only_fence_and_epoch_keys_and_expiring_deadline_keys_remain_after_release(
    context, client, other_client
):
    def find_internal_keys(pattern):
        return {
            key for key in context.get_stored_keys() if re.match(r"__lf1:(\{.*?\})?" + pattern, key)
        }

    with other_client.hold_lock():
        assert client.is_acquire_blocked(wait=0.02)
        waiters = [context.enqueue_waiter(contender) for contender in (client, other_client)]
        for key in context.get_stored_keys() - find_internal_keys("(fence|epoch)$"):
            assert context.redis.pttl(context.prefix + key) != -1, f"{key} has no ttl"
    for waiter in waiters:
        waiter.result()
    context.release_reserved_permits()
    assert find_internal_keys("fence$")
    assert context.get_stored_keys() <= find_internal_keys("(fence$|epoch$|m:)")
    assert all(context.redis.pttl(context.prefix + key) != -1 for key in find_internal_keys("m:"))
