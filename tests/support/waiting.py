"""Polling functions that wait for a condition, which tests use instead of fixed sleeps."""

import asyncio
import inspect
import time

POLL_INTERVAL = 0.005


def wait_until(predicate, timeout=10):
    """Return the first truthy result of `predicate`. Raise AssertionError after `timeout` s."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        _check_deadline(deadline, predicate, timeout)
        time.sleep(POLL_INTERVAL)
    return result


async def async_wait_until(predicate, timeout=10):
    """Like `wait_until`, without blocking the event loop. `predicate` may return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        result = predicate()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        _check_deadline(deadline, predicate, timeout)
        await asyncio.sleep(POLL_INTERVAL)


def _check_deadline(deadline, predicate, timeout):
    if time.monotonic() > deadline:
        raise AssertionError(f"{predicate} was still false after {timeout} s")
