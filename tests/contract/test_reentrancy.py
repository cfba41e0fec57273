"""Reentrancy.

A `with` block re-enters a lock only inside an open `with` block whose lease is still held, and only
with the same service, the same task or thread, and the same `contextvars` context.
"""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest

from lockframework import LockLost, LockTimeout, current_lease
from tests.contract.lock_kinds import asyncio_only, blocking_only, restrict_to_kinds
from tests.support import wait_until
from tests.support.threads import run_in_thread

reentrant_kinds_only = restrict_to_kinds("exclusive", "read_write", "lock_all")


@reentrant_kinds_only
def test_nested_with_block_reenters_despite_queued_waiter(context, client, other_client):
    with client.hold_lock() as outer_lease:
        waiter = context.enqueue_waiter(other_client)
        with client.hold_lock(wait=0) as inner_lease:
            assert (
                inner_lease.token
                == outer_lease.token
                == client.run_in_runtime(current_lease, client.lock_name).token
            )
        assert outer_lease.held
        assert context.get_waiters()
    assert waiter.result()
    assert context.has_no_lock_state()


@asyncio_only
def test_gather_child_tasks_do_not_reenter(context, client, other_client):
    locks = client.container.async_locks()

    async def acquire_in_child_task():
        async with client.mode.create_context_manager(locks, client.lock_name, wait=0):
            pass

    async def gather_child_tasks():
        return await asyncio.gather(
            acquire_in_child_task(), acquire_in_child_task(), return_exceptions=True
        )

    with client.hold_lock():
        # Without a queued writer, the child tasks could acquire read locks of their own.
        context.enqueue_waiter(other_client)
        for result in client.run_in_runtime(gather_child_tasks):
            assert isinstance(result, LockTimeout)
            assert "parent task" in str(result) or context.kind.reserved_permit_count


@blocking_only
def test_reused_pool_thread_does_not_reenter(context, client, other_client):
    """A web framework can run other requests between the setup and teardown of a dependency."""

    def run_in_new_context(function, *args):
        return pool.submit(contextvars.Context().run, function, *args).result()

    with ThreadPoolExecutor(1) as pool:
        context_manager = client.hold_lock()
        run_in_new_context(context_manager.__enter__)
        waiter = context.enqueue_waiter(other_client)
        assert run_in_new_context(client.is_acquire_blocked)
        run_in_new_context(context_manager.__exit__, None, None, None)
    assert waiter.result()


def test_thread_with_copied_contextvars_does_not_reenter(context, client, other_client):
    with client.hold_lock():
        waiter = context.enqueue_waiter(other_client)
        assert run_in_thread(
            client.run_in_runtime(contextvars.copy_context).run, client.is_acquire_blocked
        ).result()
    assert waiter.result()


@restrict_to_kinds("exclusive")
def test_acquire_calls_and_other_services_do_not_reenter(client, other_client):
    with client.hold_lock():
        assert client.locks.try_acquire(client.lock_name) is None
        assert other_client.is_acquire_blocked()
    lease = client.acquire_lease()
    assert client.is_acquire_blocked()
    with lease:
        assert not client.is_acquire_blocked()


@restrict_to_kinds("semaphore")
def test_nested_semaphore_requires_separate_permit(client):
    with client.hold_lock():
        assert client.is_acquire_blocked()


@reentrant_kinds_only
def test_reentering_lost_lock_raises_lock_lost(context, client):
    with pytest.raises(LockLost), client.hold_lock() as lease:
        context.delete_lock_key()
        with pytest.raises(LockLost):
            lease.renew()
        client.run_critical_section(lambda: pytest.fail("the body ran after the lock was lost"))


@restrict_to_kinds("exclusive", "lock_all")
def test_read_lock_inside_write_lock_reenters(client, other_client):
    with client.hold_lock() as write_lease:
        with client.locks.read(client.lock_name, wait=0) as read_lease:
            assert read_lease.token == write_lease.token
        assert other_client.locks.try_acquire(client.lock_name, shared=True) is None


@restrict_to_kinds("read_write")
def test_write_lock_inside_read_lock_raises_immediately(context, client, other_client):
    with client.hold_lock():
        for write_context_manager in (
            client.locks.lock(client.lock_name),
            client.locks.lock_all(["a", client.lock_name]),
        ):
            with (
                pytest.raises(RuntimeError, match="'stock' is held for reading"),
                write_context_manager,
            ):
                pytest.fail("the read lock was upgraded to a write lock")
        assert not context.get_waiters()
        assert other_client.is_acquire_blocked()
    wait_until(context.has_no_lock_state)
