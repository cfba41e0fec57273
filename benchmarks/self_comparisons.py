"""Comparisons of lockframework with itself: lock kinds, queue lengths and listeners."""

import asyncio
from functools import partial
from time import monotonic

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from benchmarks.comparisons import compare_with_best, run_interleaved
from benchmarks.implementations import LOCKFRAMEWORK, create_container
from benchmarks.workloads import ROUND_DURATION, create_cycle, generate_names, measure_call_rate

OPTIONS_BY_KIND = {"exclusive": {}, "read": {"shared": True}, "semaphore": {"limit": 2000}}


def compare_lock_kinds(redis_settings):
    with create_container(redis_settings) as container:
        locks = container.locks()
        baseline = {"exclusive": partial(measure_call_rate, create_cycle(locks.lock))}
        lock_by_kind = {"read": locks.read, "semaphore": partial(locks.semaphore, limit=2000)}
        for kind, lock in lock_by_kind.items():
            for holder_count in (0, 10, 1000):
                name = next(generate_names())
                leases = [locks.acquire(name, **OPTIONS_BY_KIND[kind]) for _ in range(holder_count)]
                run_cycle = create_cycle(lambda _, lock=lock, name=name: lock(name))
                results = run_interleaved(
                    {LOCKFRAMEWORK: partial(measure_call_rate, run_cycle)} | baseline
                )
                yield compare_with_best(
                    f"{kind}, beside {holder_count} holders", "cycles/s", results, 1 / 1.5
                )
                for lease in leases:
                    lease.release()
        lock_two_names = create_cycle(lambda name: locks.lock_all([name, f"{name}+"]))
        results = run_interleaved(
            {LOCKFRAMEWORK: lambda: 2 * measure_call_rate(lock_two_names)} | baseline
        )
        yield compare_with_best("`lock_all`, two names at a time", "names/s", results, 1 / 1.5)


def compare_queue_lengths(redis_settings):
    option_cycles = {
        "exclusive": [{}],
        "readers and writers in turn": [{"shared": True}, {}],
        "semaphore of 3": [{"limit": 3}],
    }
    for kind, option_cycle in option_cycles.items():
        measure_rate = partial(_measure_grant_rate, redis_settings, option_cycle)
        results = run_interleaved(
            {LOCKFRAMEWORK: partial(measure_rate, 1000), "10 waiters": partial(measure_rate, 10)}
        )
        yield compare_with_best(f"{kind}, 1,000 waiters", "grants/s", results)


def _measure_grant_rate(redis_settings, option_cycle, waiter_count):
    name, grant_times = next(generate_names()), []

    async def acquire_repeatedly(locks, deadline, options):
        while monotonic() < deadline:
            async with await locks.acquire(name, **options):
                grant_times.append(monotonic())

    async def run_waiters(locks, deadline):
        await asyncio.gather(
            *(
                acquire_repeatedly(locks, deadline, option_cycle[index % len(option_cycle)])
                for index in range(waiter_count)
            )
        )

    with create_container(redis_settings) as container:
        started_at = monotonic() + 0.4
        asyncio.run(run_waiters(container.async_locks(), started_at + ROUND_DURATION))
    return (
        sum(started_at <= granted_at < started_at + ROUND_DURATION for granted_at in grant_times)
        / ROUND_DURATION
    )


def compare_listeners(redis_settings):
    """The baseline has no listener, so each acquire and release only checks an empty list."""
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    trace.set_tracer_provider(TracerProvider())
    with (
        create_container(redis_settings) as plain_container,
        create_container(redis_settings) as listener_container,
        create_container(redis_settings, opentelemetry=True) as traced_container,
    ):
        listener_container.listeners.override([lambda event: None])
        containers = {
            "no listener": plain_container,
            "a listener": listener_container,
            "OpenTelemetry's SDK": traced_container,
        }
        results = run_interleaved(
            {
                label: partial(measure_call_rate, create_cycle(container.locks().lock))
                for label, container in containers.items()
            }
        )
    baseline = {"no listener": results.pop("no listener")}
    for name, rates in results.items():
        yield compare_with_best(
            f"exclusive, with {name}", "cycles/s", baseline | {LOCKFRAMEWORK: rates}
        )
