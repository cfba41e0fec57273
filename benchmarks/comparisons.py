"""Comparisons with other lock libraries.

Each comparison interleaves its implementations for `ROUND_COUNT` rounds and reports the medians.
"""

import os
from functools import partial
from statistics import median
from typing import NamedTuple

import redis

from benchmarks import workloads
from benchmarks.grant_history import GrantHistory
from benchmarks.implementations import (
    ASYNC_IMPLEMENTATIONS,
    LOCKFRAMEWORK,
    SYNC_IMPLEMENTATIONS,
    create_lockframework_lock,
    create_redis_py_lock,
)
from benchmarks.latency_proxy import add_latency
from tests.support import Cluster, Sentinel

ROUND_COUNT = 21  # Many short rounds, because the speed of a shared host varies every second.


class ComparisonRow(NamedTuple):
    """A measurement of lockframework, its baseline, and the optional target for their ratio."""

    label: str
    unit: str
    value: float
    baseline_name: str
    baseline_value: float
    target: float | None = None

    @property
    def ratio(self):
        """The speed relative to the baseline. Above 1, lockframework is faster."""
        if self.unit.endswith("/s"):
            return self.value / self.baseline_value
        return self.baseline_value / self.value


def run_interleaved(workloads_by_name):
    """Run every workload once per round, and return the list of results for each name."""
    rounds = [
        {name: workload() for name, workload in workloads_by_name.items()}
        for _ in range(ROUND_COUNT)
    ]
    return {name: [results[name] for results in rounds] for name in workloads_by_name}


def compare_with_best(label, unit, results, target=None, get_metric=float):
    """Return the row that compares the median of lockframework with the best other median."""
    medians = {name: median(map(get_metric, samples)) for name, samples in results.items()}
    value = medians.pop(LOCKFRAMEWORK)
    rows = [
        ComparisonRow(label, unit, value, baseline_name, baseline_value, target)
        for baseline_name, baseline_value in medians.items()
    ]
    return min(rows, key=lambda row: row.ratio)


def bind_implementations(implementations, workload, *args, **options):
    """Return, for each implementation name, a function that runs `workload` on it."""
    return {
        name: partial(workload, implementation, *args, **options)
        for name, implementation in implementations.items()
    }


def compare_uncontended(redis_settings):
    workloads_by_name = bind_implementations(
        SYNC_IMPLEMENTATIONS, workloads.measure_single_thread, redis_settings
    )
    results = run_interleaved(
        workloads_by_name | {"@locked": partial(workloads.measure_decorator, redis_settings)}
    )
    decorator_results = results.pop("@locked")
    yield compare_with_best("one thread, a new name each time", "cycles/s", results, 2)
    yield compare_with_best(
        "the same through `@locked`", "cycles/s", results | {LOCKFRAMEWORK: decorator_results}, 1.8
    )


def compare_contended(redis_settings):
    def run_workload(**options):
        return run_interleaved(
            bind_implementations(
                SYNC_IMPLEMENTATIONS, workloads.run_contended, redis_settings, **options
            )
        )

    get_grant_rate = GrantHistory.get_grants_per_second
    yield compare_with_best(
        "8 processes, one name", "grants/s", run_workload(process_count=8), 2, get_grant_rate
    )
    results = run_workload(process_count=4, thread_count=16)
    yield compare_with_best(
        "4 processes of 16 threads, one name", "grants/s", results, 2, get_grant_rate
    )
    yield compare_with_best(
        "the longest wait in that run", "ms", results, 3, GrantHistory.get_longest_wait_ms
    )
    results = run_workload(process_count=2, hold_duration=0.002)
    label = "release to next holder; 2 processes, 2 ms holds"
    yield compare_with_best(label, "µs", results, 2, GrantHistory.get_median_hand_off_us)


def compare_asyncio(redis_settings):
    for label, task_count, shared_name, target in [
        ("asyncio, one task", 1, None, 2),
        ("asyncio, 100 tasks on 100 names", 100, None, 5),
        ("asyncio, 100 tasks on one name", 100, "shared", 2),
    ]:
        results = run_interleaved(
            bind_implementations(
                ASYNC_IMPLEMENTATIONS,
                workloads.measure_asyncio_tasks,
                redis_settings,
                task_count,
                shared_name,
            )
        )
        yield compare_with_best(label, "grants/s", results, target)


def compare_with_latency(redis_settings):
    with (
        add_latency(redis_settings, 0.001) as proxy_settings,
        redis.Redis(**proxy_settings) as client,
    ):
        results = run_interleaved(
            {
                LOCKFRAMEWORK: lambda: workloads.run_contended(
                    create_lockframework_lock, proxy_settings, process_count=8
                ).get_grants_per_second(),
                "one grant per round trip": partial(
                    workloads.measure_call_rate, lambda _: client.ping()
                ),
            }
        )
    yield compare_with_best("8 processes, one name, 1 ms round trip", "grants/s", results, 0.85)
    with add_latency(redis_settings, 0.001) as proxy_settings:
        results = run_interleaved(
            bind_implementations(
                SYNC_IMPLEMENTATIONS, workloads.measure_single_thread, proxy_settings
            )
        )
    yield compare_with_best("one thread, 1 ms round trip", "cycles/s", results)


def compare_on_one_core(redis_settings):
    """Pin the client and Redis to one core, which never idles, to exclude wake-up latency."""
    with redis.Redis(**redis_settings) as client:
        pids = 0, client.info()["process_id"]  # 0 is the current process.
    original_cores = os.sched_getaffinity(0)
    for pid in pids:
        os.sched_setaffinity(pid, {min(original_cores)})
    results = run_interleaved(
        bind_implementations(SYNC_IMPLEMENTATIONS, workloads.measure_single_thread, redis_settings)
    )
    for pid in pids:
        os.sched_setaffinity(pid, original_cores)
    yield compare_with_best("one thread, on one core with Redis", "cycles/s", results)


def compare_topologies(_):
    """Measure with and without replica acknowledgement, which redis-py's lock never waits for."""
    implementations = {
        LOCKFRAMEWORK: create_lockframework_lock,
        "redis-py": create_redis_py_lock,
        "no replica acks": partial(create_lockframework_lock, replicas=0),
    }
    for topology in (Sentinel, Cluster):
        with topology() as deployment:
            results = run_interleaved(
                bind_implementations(
                    implementations, workloads.measure_single_thread, deployment.redis
                )
            )
        no_ack_results = {LOCKFRAMEWORK: results.pop("no replica acks")}
        label = f"{topology.__name__}, one thread"
        yield compare_with_best(f"{label}, replicas confirming", "cycles/s", results)
        yield compare_with_best(f"{label}, `replicas: 0`", "cycles/s", results | no_ack_results)
