"""Helpers that drive a blocking or asyncio lock service from the test thread."""

from tests.support import wait_until
from tests.support.threads import run_in_thread


def enqueue_waiter(locks, name, **options):
    """Start an acquire in a thread, wait until it is queued, and return a Future of its lease."""
    initial_queue_length = len(locks.inspect(name).queue)
    future = run_in_thread(locks.acquire, name, **options)
    wait_until(lambda: len(locks.inspect(name).queue) > initial_queue_length)
    return future


def assert_hand_off_works(locks, name="a"):
    """Assert that a waiter blocks until the release, then gets the lock with a higher fence."""
    first_lease = locks.acquire(name)
    waiter = enqueue_waiter(locks, name)
    assert locks.try_acquire(name) is None
    first_lease.release()
    second_lease = waiter.result(10)
    assert second_lease.fence > first_lease.fence
    second_lease.renew()
    second_lease.release()


def get_call_count(server, command):
    """Return the number of times that `server` has executed `command`."""
    return server.admin.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)
