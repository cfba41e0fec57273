"""The cost of each operation at sizes N and 10 N, and the CPU and startup cost of a process."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import contextmanager
from statistics import median
from time import perf_counter

import redis

from benchmarks.implementations import create_container, create_redis_py_lock
from benchmarks.workloads import create_cycle, generate_names


def measure_duration(function, repeat_count=1):
    """Return the median duration of `repeat_count` calls of `function`, in seconds."""
    durations = []
    for _ in range(repeat_count):
        started_at = perf_counter()
        function()
        durations.append(perf_counter() - started_at)
    return median(durations)


def format_duration(seconds):
    for unit, factor in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * factor >= 1:
            return f"{seconds * factor:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def run_python(redis_settings, *arguments, python_args=("-m", "lockframework")):
    """Run Python, by default the lockframework CLI, against the server and return its stdout."""
    url = f"redis://:{redis_settings['password']}@{redis_settings['host']}:{redis_settings['port']}"
    environment = os.environ | {"LOCKFRAMEWORK_REDIS_URL": url}
    command = [sys.executable, *python_args, *arguments]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stdout


def measure_lease_operations(redis_settings, lease_count):
    with create_container(redis_settings) as container:
        locks, unique_names, held_leases = container.locks(), generate_names(), []
        acquire_duration = measure_duration(
            lambda: held_leases.extend(
                locks.acquire(next(unique_names)) for _ in range(lease_count)
            )
        )
        yield (
            "`acquire`, with N = 10,000 leases held",
            format_duration(acquire_duration / lease_count),
        )
        initial_cpu_time = time.process_time()
        time.sleep(10)  # This is one renewal interval at the default ttl.
        cpu_percent = (time.process_time() - initial_cpu_time) * 10
        yield "renewing them, share of a core", f"{cpu_percent:.1f}%"
        lease = held_leases[0]
        yield (
            "`lease.held`",
            format_duration(measure_duration(lambda: [lease.held for _ in range(999)]) / 999),
        )
        for label, operation in {
            "`lease.renew`": lease.renew,
            "`try_acquire`, busy": lambda: locks.try_acquire(lease.name),
            "`inspect`": lambda: locks.inspect(lease.name),
            "`acquire`, `detach` and `release` by token": lambda: locks.release(
                "detached", locks.acquire("detached").detach()
            ),
            "`health`": locks.health,
        }.items():
            yield label, format_duration(measure_duration(operation, 200))
        locks.acquire("revoked", ttl=600).detach()
        for arguments in (
            ["list"],
            ["top", "--json"],
            ["show", lease.name],
            ["run", "job", "--", "true"],
            ["doctor"],
            ["release", "revoked", "--now", "--yes"],
        ):
            elapsed = measure_duration(
                lambda arguments=arguments: run_python(redis_settings, *arguments)
            )
            yield f"`lockframework {arguments[0]}`", format_duration(elapsed)
        assert all(lease.held for lease in held_leases)
        release_duration = measure_duration(lambda: [lease.release() for lease in held_leases])
        yield "`lease.release`", format_duration(release_duration / lease_count)


def measure_waiter_queue(redis_settings, waiter_count):
    async def run_scenario(locks):
        async def wait_for_lock():
            async with locks.lock("contended"):
                pass

        lease = await locks.acquire("contended")
        tasks = [asyncio.create_task(wait_for_lock()) for _ in range(waiter_count)]
        started_at = perf_counter()
        while len((await locks.inspect("contended")).queue) < waiter_count:
            await asyncio.sleep(0.02)
        queued_at = perf_counter()
        await locks.inspect("contended")
        inspected_at, initial_cpu_time = perf_counter(), time.process_time()
        await asyncio.sleep(4)
        cpu_share, released_at = (time.process_time() - initial_cpu_time) / 4, perf_counter()
        await lease.release()
        await asyncio.gather(*tasks)
        return [
            (
                "queueing N = 1,000 tasks, each",
                format_duration((queued_at - started_at) / waiter_count),
            ),
            ("`inspect` of that queue", format_duration(inspected_at - queued_at)),
            ("their heartbeats, share of a core", f"{cpu_share:.1%}"),
            ("draining it, each", format_duration((perf_counter() - released_at) / waiter_count)),
        ]

    with create_container(redis_settings) as container:
        return asyncio.run(run_scenario(container.async_locks()))


def measure_lock_all(redis_settings, name_count):
    with create_container(redis_settings) as container:
        run_cycle = create_cycle(container.locks().lock_all)
        elapsed = measure_duration(
            lambda: run_cycle([f"account:{index}" for index in range(name_count)]), 3
        )
    yield "`lock_all` of N = 100 names, each", format_duration(elapsed / name_count)


def measure_memory_growth(redis_settings, name_count):
    async def lock_unique_names(locks, name_count):
        unique_names = generate_names()
        for _ in range(name_count):
            async with locks.lock(next(unique_names)):
                pass

    async def measure_growth(locks, client):
        await lock_unique_names(locks, 100)
        gc.collect()
        initial_block_count = sys.getallocatedblocks()
        initial_server_bytes = client.info("memory")["used_memory"]
        await asyncio.gather(*(lock_unique_names(locks, name_count // 100) for _ in range(100)))
        gc.collect()
        server_growth_kb = (client.info("memory")["used_memory"] - initial_server_bytes) / 1024
        block_growth = sys.getallocatedblocks() - initial_block_count
        return f"{block_growth:+,} objects, {server_growth_kb:+,.0f} KB"

    with create_container(redis_settings) as container, redis.Redis(**redis_settings) as client:
        growth = asyncio.run(measure_growth(container.async_locks(), client))
    yield "growth of client and server over N = 100,000 names", growth


def measure_lease_memory(redis_settings, lease_count):
    with create_container(redis_settings) as container:
        locks, unique_names = container.locks(), generate_names()
        locks.health()
        tracemalloc.start()
        held_leases = [locks.acquire(next(unique_names)) for _ in range(lease_count)]
        traced_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        for lease in held_leases:
            lease.release()
    yield "memory of N = 1,000 leases, each", f"{traced_bytes / lease_count:,.0f} B"


def measure_scaling(redis_settings):
    """Yield rows of (label, value at size N, value at size 10 N)."""
    for measure_rows, base_size in [
        (measure_lease_operations, 10_000),
        (measure_lease_memory, 1000),
        (measure_waiter_queue, 1000),
        (measure_lock_all, 100),
        (measure_memory_growth, 100_000),
    ]:
        base_rows = list(measure_rows(redis_settings, base_size))
        scaled_rows = list(measure_rows(redis_settings, 10 * base_size))
        for (label, base_value), (_, scaled_value) in zip(base_rows, scaled_rows, strict=True):
            yield label, base_value, scaled_value


@contextmanager
def run_cpu_bound_thread():
    def busy_loop():
        while not is_stopped:
            pass

    is_stopped, thread = False, threading.Thread(target=busy_loop)
    thread.start()
    try:
        yield
    finally:
        is_stopped = True
        thread.join()


def measure_cycle_cpu_time(lock, cycle_count=1000):
    initial_cpu_time, run_cycle = time.process_time(), create_cycle(lock)
    for _ in range(cycle_count):
        run_cycle("uncontended")
    return (time.process_time() - initial_cpu_time) / cycle_count


def measure_hand_off_time(lock):
    """Return the median gap between the critical sections of two threads, in seconds."""

    def wait_for_lock():
        with lock(name):
            entry_times.append(perf_counter())

    name, entry_times, exit_times = next(generate_names()), [], []
    for _ in range(15):
        with lock(name):
            (waiter := threading.Thread(target=wait_for_lock)).start()
            time.sleep(0.15)
            exit_times.append(perf_counter())
        waiter.join()
    return median(
        entered_at - exited_at
        for entered_at, exited_at in zip(entry_times, exit_times, strict=True)
    )


STARTUP_SCRIPT = """
import time; started_at = time.perf_counter()
{}; imported_at = time.perf_counter()
with {}.lock("first"): print(imported_at - started_at, time.perf_counter() - imported_at)
"""


def measure_process_overhead(redis_settings):
    """Yield rows of (label, lockframework value, value of redis-py's lock with 1 ms polls)."""
    with (
        create_container(redis_settings) as container,
        create_redis_py_lock(redis_settings, sleep=0.001) as redis_py_lock,
    ):
        lock_functions = container.locks().lock, redis_py_lock
        rounds = [[measure_cycle_cpu_time(lock) for lock in lock_functions] for _ in range(9)]
        yield (
            "client CPU of a cycle",
            *(format_duration(median(cpu_times)) for cpu_times in zip(*rounds, strict=True)),
        )
        with run_cpu_bound_thread():
            cycle_durations = [
                measure_duration(lambda lock=lock: create_cycle(lock)("uncontended"), 30)
                for lock in lock_functions
            ]
            yield "a cycle beside a CPU-bound thread", *map(format_duration, cycle_durations)
            yield (
                "a hand-off beside it",
                *(format_duration(measure_hand_off_time(lock)) for lock in lock_functions),
            )
    medians = []
    for script in (
        STARTUP_SCRIPT.format("from lockframework import LockContainer", "LockContainer().locks()"),
        STARTUP_SCRIPT.format(
            "import os, redis", "redis.from_url(os.getenv('LOCKFRAMEWORK_REDIS_URL'))"
        ),
    ):
        runs = [
            map(float, run_python(redis_settings, python_args=("-c", script)).split())
            for _ in range(5)
        ]
        medians.append(
            [format_duration(median(durations)) for durations in zip(*runs, strict=True)]
        )
    yield from zip(("import", "settings, connection and first lock"), *medians, strict=True)
