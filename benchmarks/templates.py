"""Compares a template's `get` and `set` with redis-py and `json`, on the same pooled client."""

import asyncio
import gc
import json
import time
from statistics import median

from benchmarks.comparisons import ComparisonRow
from lockframework import Settings
from lockframework.clients import async_client as async_clients
from lockframework.clients import sync_client as clients
from lockframework.template import (
    AsyncRedisTemplate,
    JsonSerializer,
    RedisTemplate,
    StringSerializer,
)

SMALL_VALUE = {
    "id": 1042,
    "name": "Blue mug",
    "price": 12.5,
    "in_stock": True,
    "tags": ["home", "sale"],
}
LARGE_VALUE = [SMALL_VALUE | {"id": index} for index in range(11_000)]  # 1 MB as plain JSON.
# Each case is (label, value, call count).
CASES = [("small object", SMALL_VALUE, 5000), ("1 MB of objects", LARGE_VALUE, 15)]
TEMPLATE_KEY, BASELINE_KEY = "benchmark:template", "benchmark:json"


def compare_templates(redis_settings):
    settings = Settings(redis=redis_settings)
    for label, template_us, baseline_us in _measure_sync_template(settings) + asyncio.run(
        _measure_async_template(settings)
    ):
        yield ComparisonRow(
            f"template {label}", "µs", template_us, "redis-py with json", baseline_us
        )


def _measure_sync_template(settings):
    client = clients.create_client(settings.redis)
    template = RedisTemplate(client, StringSerializer(), JsonSerializer())

    async def measure_call(function):
        started_at = time.perf_counter()
        function()
        return time.perf_counter() - started_at

    try:
        return asyncio.run(
            _measure_cases(
                "", measure_call, template, client, lambda: json.loads(client.get(BASELINE_KEY))
            )
        )
    finally:
        client.delete(TEMPLATE_KEY, BASELINE_KEY)
        clients.close_client(client)


async def _measure_async_template(settings):
    client = async_clients.create_async_client(settings.redis)
    template = AsyncRedisTemplate(client, StringSerializer(), JsonSerializer())

    async def measure_call(function):
        started_at = time.perf_counter()
        await function()
        return time.perf_counter() - started_at

    async def get_baseline():
        return json.loads(await client.get(BASELINE_KEY))

    try:
        return await _measure_cases(", asyncio", measure_call, template, client, get_baseline)
    finally:
        await client.delete(TEMPLATE_KEY, BASELINE_KEY)


async def _measure_cases(label_suffix, measure_call, template, client, get_baseline):
    """Return rows of (label, template median, baseline median), in microseconds."""

    async def measure_after_gc(function, value):
        if value is LARGE_VALUE:
            gc.collect()  # Otherwise each call may collect the other implementation's garbage.
        return await measure_call(function)

    rows = []
    for size_label, value, call_count in CASES:
        for operation, template_call, baseline_call in [
            (
                "set",
                lambda value=value: template.set(TEMPLATE_KEY, value),
                lambda value=value: client.set(BASELINE_KEY, json.dumps(value)),
            ),
            ("get", lambda: template.get(TEMPLATE_KEY), get_baseline),
        ]:
            # The calls alternate, so that a change in machine load affects both equally.
            duration_pairs = [
                (
                    await measure_after_gc(template_call, value),
                    await measure_after_gc(baseline_call, value),
                )
                for _ in range(call_count)
            ]
            medians = (median(durations) * 1e6 for durations in zip(*duration_pairs, strict=True))
            rows.append((f"{operation}, {size_label}{label_suffix}", *medians))
    return rows
