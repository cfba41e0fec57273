"""Task cancellation or KeyboardInterrupt at each point where acquire or release can block."""

import asyncio
import itertools
import sys
import threading
from contextlib import contextmanager, nullcontext

import pytest

from tests.support import wait_until
from tests.support.threads import run_in_thread

# The C methods of socket, poll and lock objects in which a thread can block.
BLOCKING_C_METHODS = ("socket.send", "socket.recv", "poll.poll", "lock.acquire")


class InterruptCountdown:
    """Counts down to the point at which to interrupt an operation.

    Each wait has two points: one when it starts, and one after it has completed.
    """

    def __init__(self, point_count):
        self._remaining_point_count = point_count
        self.has_fired = False

    def advance_to_next_point(self):
        """Count one point, and return whether to interrupt at it."""
        self._remaining_point_count -= 1
        self.has_fired |= self._remaining_point_count == 0
        return self._remaining_point_count == 0


def acquire_with_keyboard_interrupt(client, countdown):
    def interrupt_blocking_call(frame, event, function):
        is_blocking_call = (
            event in ("c_call", "c_return") and function.__qualname__ in BLOCKING_C_METHODS
        )
        # An interrupt corrupts a threading.Condition that is reacquiring its lock.
        if (
            is_blocking_call
            and frame.f_code.co_name != "_acquire_restore"
            and countdown.advance_to_next_point()
        ):
            raise KeyboardInterrupt

    context_manager = client.mode.create_context_manager(client.locks, client.lock_name)
    try:
        sys.setprofile(interrupt_blocking_call)
        with context_manager:
            pass
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)


class CancellingAwaitable:
    """Awaits `coroutine`, and cancels the current task when `countdown` reaches zero."""

    def __init__(self, coroutine, countdown):
        self._coroutine, self._countdown = coroutine, countdown
        self.throw = coroutine.throw

    def __await__(self):
        return self

    def __next__(self):
        future, task = self._coroutine.send(None), asyncio.current_task()
        if self._countdown.advance_to_next_point():
            task.cancel()
        elif self._countdown.advance_to_next_point():
            if future is None:  # The coroutine only yields control to the event loop.
                task.get_loop().call_soon(task.cancel)
            else:
                future.add_done_callback(lambda _: task.cancel())
        return future


def acquire_with_cancellation(client, countdown):
    async def acquire_and_release():
        async with client.mode.create_context_manager(
            client.container.async_locks(), client.lock_name
        ):
            pass

    async def capture_cancellation():
        try:
            await CancellingAwaitable(acquire_and_release(), countdown)
        except asyncio.CancelledError as error:
            return error

    return client.run_in_runtime(lambda: asyncio.create_task(capture_cancellation()))


@contextmanager
def hold_lock_until_waiter_queues(context, other_client, countdown):
    def release_when_waiter_queues():
        wait_until(lambda: attempt_finished.is_set() or context.get_waiters())
        lease.release()

    lease, attempt_finished = other_client.acquire_lease(), threading.Event()
    release_future = run_in_thread(release_when_waiter_queues)
    yield
    assert countdown.has_fired or not lease.held, "the client did not wait for the lock"
    attempt_finished.set()
    release_future.result()


@pytest.mark.parametrize("is_contended", [False, True], ids=["free", "contended"])
def test_interruption_at_any_wait_point_propagates_and_leaves_no_lock_state(
    context, other_client, runtime, is_contended
):
    run_attempt = {
        "blocking": acquire_with_keyboard_interrupt,
        "asyncio": acquire_with_cancellation,
    }[runtime]
    for point_number in itertools.count(1):
        # A new client has to connect, so the waits during connection setup are covered too.
        client, countdown = context.create_client(), InterruptCountdown(point_number)
        with (
            hold_lock_until_waiter_queues(context, other_client, countdown)
            if is_contended
            else nullcontext()
        ):
            # Keep the exception and its frames referenced, as an exception handler would.
            error = run_attempt(client, countdown)
        assert bool(error) == countdown.has_fired, f"interruption lost at point {point_number}"
        assert client.run_critical_section()
        wait_until(context.has_no_lock_state)
        if not countdown.has_fired:
            break
    assert point_number > (8 if is_contended else 4)
