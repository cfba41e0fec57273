"""The workloads that run against each implementation. Each call is one timed round."""

import asyncio
import multiprocessing
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from time import monotonic

from benchmarks.grant_history import GrantHistory
from benchmarks.implementations import create_container
from lockframework import locked

# Both durations are in seconds.
ROUND_DURATION = 0.2
WARM_UP_DURATION = 0.05


def generate_names():
    """Return an infinite iterator of unique lock names."""
    run_id = uuid.uuid4().hex[:8]
    return (f"order:{run_id}:{index}" for index in count())


def measure_call_rate(function, duration=ROUND_DURATION):
    """Return the calls per second of `function(name)`, with a new name for each call."""
    unique_names = generate_names()
    for phase_duration in (WARM_UP_DURATION, duration):
        started_at = monotonic()
        for call_count, name in enumerate(unique_names, 1):  # noqa: B007
            function(name)
            if (elapsed := monotonic() - started_at) > phase_duration:
                break
    return call_count / elapsed


def create_cycle(lock):
    """Return a function that acquires and releases `lock(name)`."""

    def run_cycle(name):
        with lock(name):
            pass

    return run_cycle


def measure_single_thread(implementation, redis_settings):
    with implementation(redis_settings) as lock:
        return measure_call_rate(create_cycle(lock))


@locked("{name}")
def _run_locked(name):
    pass


def measure_decorator(redis_settings):
    with create_container(redis_settings) as container:
        container.wire(modules=[__name__])
        return measure_call_rate(_run_locked)


def run_contended(
    implementation,
    redis_settings,
    process_count,
    thread_count=1,
    hold_duration=0.0,
    duration=ROUND_DURATION,
):
    """Run workers that repeatedly acquire one lock, and return their `GrantHistory`.

    Each worker holds the lock for `hold_duration` seconds, then sleeps for half of that time.
    """
    context = multiprocessing.get_context("fork")
    name, result_queue = next(generate_names()), context.SimpleQueue()
    started_at = monotonic() + 0.1 + 0.05 * process_count

    def acquire_repeatedly(lock, worker_id):
        grants = []
        while (requested_at := monotonic()) < started_at + duration:
            with lock(name):
                entered_at = monotonic()
                if hold_duration:
                    time.sleep(hold_duration)
                exited_at = monotonic()
            if exited_at > started_at:  # Earlier grants belong to the warm-up.
                grants.append((entered_at, exited_at, max(requested_at, started_at), worker_id))
            if hold_duration:
                time.sleep(hold_duration / 2)
        return grants

    def run_process():
        try:
            with (
                implementation(redis_settings) as lock,
                ThreadPoolExecutor(thread_count) as executor,
            ):
                futures = [
                    executor.submit(acquire_repeatedly, lock, (os.getpid(), index))
                    for index in range(thread_count)
                ]
                result_queue.put([grant for future in futures for grant in future.result()])
        except Exception as error:
            result_queue.put(error)

    worker_processes = [context.Process(target=run_process) for _ in range(process_count)]
    for worker_process in worker_processes:
        worker_process.start()
    outcomes = [result_queue.get() for _ in worker_processes]
    for worker_process in worker_processes:
        worker_process.join()
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return GrantHistory(
        [grant for grants in outcomes for grant in grants], started_at, started_at + duration
    )


def measure_asyncio_tasks(implementation, redis_settings, task_count, shared_name):
    """Return the grants per second on `shared_name`, or on unique names if it is None."""

    async def acquire_repeatedly(lock, started_at, grants, worker_id):
        unique_names = generate_names()
        while (requested_at := monotonic()) < started_at + ROUND_DURATION:
            async with lock(shared_name or next(unique_names)):
                grants.append((monotonic(), monotonic(), requested_at, worker_id))

    async def run_tasks():
        async with implementation(redis_settings) as lock:
            started_at, grants = monotonic() + 2 * WARM_UP_DURATION, []
            await asyncio.gather(
                *(
                    acquire_repeatedly(lock, started_at, grants, (index,))
                    for index in range(task_count)
                )
            )
        return GrantHistory(grants, started_at, started_at + ROUND_DURATION).get_grants_per_second()

    return asyncio.run(run_tasks())
