"""Invariants that every failover and slot migration must preserve."""

import threading
import time
from contextlib import contextmanager
from functools import partial
from itertools import count

from tests.production.lock_helpers import enqueue_waiter
from tests.support import wait_until
from tests.support.threads import run_in_thread

HASH_TAG = "{x}"


@contextmanager
def assert_locks_survive(topology, create_services, prefix, ttl=30):
    """Assert that leases, queue positions and concurrent grants survive the `with` block.

    Both runtimes are checked. Every lock name maps to the slot of `HASH_TAG`.
    """
    names = [f"{HASH_TAG}held:{index}" for index in range(2)]
    holder_services, waiter_services, load_services = (
        create_services(topology.redis, ttl=f"{ttl}s") for _ in range(3)
    )
    held_leases = [locks.acquire(name) for locks, name in zip(holder_services, names, strict=True)]
    waiters = [
        enqueue_waiter(locks, name) for locks, name in zip(waiter_services, names, strict=True)
    ]
    stop_event = threading.Event()
    load_futures = [
        run_in_thread(_acquire_until_stopped, locks, f"{HASH_TAG}{index}", stop_event)
        for index, locks in enumerate(load_services)
    ]
    started_at = time.monotonic()
    try:
        yield
    finally:
        stop_event.set()
    admin = topology.get_primary(HASH_TAG).admin

    for load_future in load_futures:
        leases = load_future.result(30)
        assert [lease.fence for lease in leases] == sorted({lease.fence for lease in leases})
        for lease in leases:
            assert admin.get(prefix + lease.name) == lease.token.encode()
            lease.release()

    for lease, waiter, other_locks in zip(held_leases, waiters, load_services, strict=True):
        key = prefix + lease.name
        # A renewal after `started_at` shows that the background scheduler found the new primary.
        wait_until(lambda key=key: ttl - admin.pttl(key) / 1000 < time.monotonic() - started_at, 15)
        assert lease.held
        assert not waiter.done()
        # Until the waiter subscribes on the new primary, a release may skip it as dead.
        wait_until(partial(_is_first_waiter_subscribed, admin, prefix, lease.name), 15)
        later_waiter = enqueue_waiter(other_locks, lease.name)
        lease.release()
        next_lease = waiter.result(10)
        assert next_lease.fence > lease.fence
        next_lease.release()
        later_waiter.result(10).release()


def _is_first_waiter_subscribed(admin, prefix, name):
    (queue_key,) = admin.keys(f"{prefix}__lf1:*q:{name}")
    channel = admin.zrange(queue_key, 0, 0)[0].split()[-1]
    count_subscribers = admin.pubsub_shardnumsub if b"}" in channel else admin.pubsub_numsub
    return count_subscribers(channel) == [(channel, 1)]


def _acquire_until_stopped(locks, name_prefix, stop_event):
    """Acquire a new lock every 20 ms until `stop_event` is set. Return the unreleased leases."""
    leases = []
    for index in count():
        leases.append(locks.acquire(f"{name_prefix}:{index}"))
        if stop_event.wait(0.02):
            break
    return leases
