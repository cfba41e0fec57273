"""Two adapters with one interface, which run the workloads in threads or in asyncio tasks."""

import asyncio
import random
import threading
import time
from contextlib import asynccontextmanager, suppress

from tests.chaos.workloads import TASK_COUNT_BY_WORKLOAD, THREAD_COUNT_BY_WORKLOAD

CANCELLATION_RATIO = 0.02


class SyncRuntime:
    """Runs the workloads in threads with `LockService`. Its coroutines block and never suspend."""

    def __init__(self, container):
        self.locks = container.locks()

    def run_workloads(self, repeat_workload):
        """Run the coroutine function `repeat_workload(workload)` in each thread, until all end."""
        threads = [
            threading.Thread(target=self.run_coroutine, args=(repeat_workload(workload),))
            for workload in _expand_counts(THREAD_COUNT_BY_WORKLOAD)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def run_coroutine(self, coroutine):
        with suppress(StopIteration):
            coroutine.send(None)

    @asynccontextmanager
    async def enter_context(self, context_manager):
        with context_manager as value:
            yield value

    async def call_method(self, method, *args, **kwargs):
        return method(*args, **kwargs)

    async def sleep(self, seconds):
        time.sleep(seconds)

    async def run_with_random_cancellation(self, coroutine):
        """Await `coroutine` to its end, because a thread cannot be cancelled."""
        await coroutine


class AsyncRuntime:
    """Runs the workloads in the tasks of one event loop with `AsyncLockService`."""

    sleep = staticmethod(asyncio.sleep)
    run_coroutine = staticmethod(asyncio.run)

    def __init__(self, container):
        self.locks = container.async_locks()

    def run_workloads(self, repeat_workload):
        """Run the coroutine function `repeat_workload(workload)` in each task, until all end."""

        async def run_tasks():
            await asyncio.gather(*map(repeat_workload, _expand_counts(TASK_COUNT_BY_WORKLOAD)))

        asyncio.run(run_tasks())

    def enter_context(self, context_manager):
        return context_manager

    def call_method(self, method, *args, **kwargs):
        return method(*args, **kwargs)

    async def run_with_random_cancellation(self, coroutine):
        """Await `coroutine`, and in `CANCELLATION_RATIO` of calls cancel it at a random time."""
        if random.random() > CANCELLATION_RATIO:
            await coroutine
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(random.uniform(0, 0.01)):
                    await coroutine


def _expand_counts(count_by_workload):
    """Return a list in which each workload name occurs as often as its count."""
    return [workload for workload, count in count_by_workload.items() for _ in range(count)]
