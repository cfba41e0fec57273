"""Semaphores: permit limits, and conflicts with other lock kinds."""

import threading

import pytest

from tests.contract.context import DEFAULT_TIMEOUT
from tests.contract.lock_kinds import restrict_to_kinds

pytestmark = restrict_to_kinds("semaphore")


def test_semaphore_grants_exactly_limit_permits_to_waiters(context, client, other_client):
    context.release_reserved_permits()
    release_requested = threading.Event()
    with other_client.locks.lock(client.lock_name):
        waiters = [
            context.enqueue_waiter(client, lambda: release_requested.wait(DEFAULT_TIMEOUT))
            for _ in range(5)
        ]
    assert (len(context.get_holders()), len(context.get_waiters())) == (3, 2)
    release_requested.set()
    fences = [waiter.result().fence for waiter in waiters]
    assert fences == sorted(set(fences))


def test_conflicting_limit_raises_only_while_permits_are_held(context, client):
    for limit in 2, 4:
        with pytest.raises(ValueError, match=f"'stock' is held with limit=3, not {limit}"):
            client.locks.acquire(client.lock_name, limit=limit)
    assert context.has_no_lock_state()
    context.release_reserved_permits()
    with client.locks.semaphore(client.lock_name, 2, wait=0):
        assert client.locks.inspect(client.lock_name).limit == 2


def test_held_permits_block_readers_and_writers(client):
    assert client.locks.try_acquire(client.lock_name) is None
    assert client.locks.try_acquire(client.lock_name, shared=True) is None
