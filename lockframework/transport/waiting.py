"""Suspends a thread or a task until a `WakeupSignal` is set."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from lockframework.state.wakeup_signal import WakeupSignal
from lockframework.util.clock import get_time
from lockframework.util.signal_safe_queue import SignalSafeQueue


def wait_for_signal(
    signal: WakeupSignal, deadline: float, stop_condition: Callable[[], bool] = lambda: False
) -> None:
    """Block until `signal` is set or `deadline` passes.

    The wait also ends if `stop_condition` is true when `signal.wakeup_callback` is called.
    """
    wakeups: SignalSafeQueue[None] = SignalSafeQueue()
    signal.wakeup_callback = partial(wakeups.put, None)
    while (
        not signal.is_signaled and not stop_condition() and (timeout := deadline - get_time()) > 0
    ):
        wakeups.get(timeout)


async def wait_for_signal_async(signal: WakeupSignal, deadline: float) -> None:
    """Suspend the running task until `signal` is set or `deadline` passes."""
    loop = asyncio.get_running_loop()
    try:
        while not signal.is_signaled and (timeout := deadline - get_time()) > 0:
            wakeup = loop.create_future()
            signal.wakeup_callback = partial(call_on_loop, loop, _complete_future, wakeup)
            if not signal.is_signaled:  # Another thread may have set it in the meantime.
                timer = loop.call_later(timeout, _complete_future, wakeup)
                try:
                    await wakeup
                finally:
                    timer.cancel()
    finally:
        signal.wakeup_callback = None


def call_on_loop(
    loop: asyncio.AbstractEventLoop, function: Callable[..., object], *args: object
) -> None:
    """Call `function` on the thread of `loop`: now if possible, and never if `loop` is closed."""
    if asyncio._get_running_loop() is loop:
        function(*args)
    else:
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(function, *args)


def _complete_future(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
