"""Adapter that lets a synchronous test call `AsyncLockService`."""

import asyncio
import inspect
import os
import threading
from concurrent.futures import Future
from functools import partial


class SyncAdapterLoop:
    """Event loop on a background thread, with one task per calling thread.

    Nested `with` blocks in a test therefore run in the same task, and the threads of a test map
    to competing tasks.
    """

    def __init__(self):
        self._pid = os.getpid()
        self._call_queue_by_thread = {}
        self._stop_requested = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_until_closed, daemon=True)
        self._thread.start()

    def run_in_task(self, function, *args, **kwargs):
        """Call `function` in the calling thread's task, and await its result if it is awaitable."""
        if self._pid != os.getpid():  # The loop's thread does not exist in a forked child.
            self.__init__()
        calling_thread = threading.current_thread()
        if not (call_queue := self._call_queue_by_thread.get(calling_thread)):
            call_queue = self._call_queue_by_thread[calling_thread] = asyncio.Queue()
            asyncio.run_coroutine_threadsafe(_process_calls(call_queue), self._loop)
        future = Future()
        call = partial(function, *args, **kwargs)
        self._loop.call_soon_threadsafe(call_queue.put_nowait, (call, future))
        return future.result()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop_requested.set)
        self._thread.join()

    def _run_until_closed(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop_requested.wait())


class SyncAdapter:
    """Synchronous proxy for an asyncio lock service, context manager or lease.

    Each method call runs on `loop` and blocks the calling thread until it completes.
    """

    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __repr__(self):
        return repr(self._target)

    def __getattr__(self, name):
        member = getattr(self._target, name)
        return partial(self._call_method, member) if callable(member) else member

    def __enter__(self):
        return self._call_method(self._target.__aenter__)

    def __exit__(self, *exc_info):
        return self._call_method(self._target.__aexit__, *exc_info)

    def _call_method(self, method, *args, **kwargs):
        return self._wrap_result(self._loop.run_in_task(method, *args, **kwargs))

    def _wrap_result(self, result):
        if isinstance(result, dict):
            return {name: self._wrap_result(lease) for name, lease in result.items()}
        return SyncAdapter(result, self._loop) if hasattr(result, "__aenter__") else result


async def _process_calls(call_queue):
    while True:
        await _execute_call(*await call_queue.get())


async def _execute_call(call, future):
    try:
        result = call()
        future.set_result(await result if inspect.isawaitable(result) else result)
    except Exception as error:
        future.set_exception(error)
