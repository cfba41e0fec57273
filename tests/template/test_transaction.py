"""Optimistic transactions of the templates, which use WATCH, MULTI and EXEC."""

import asyncio
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from lockframework.template import (
    AsyncRedisTemplate,
    JsonSerializer,
    RedisTemplate,
    StringSerializer,
)
from tests.support import wait_until

SINGLE_CONNECTION_POOL = {"pool": {"max_active": 1, "max_wait": "2s"}}


def create_increment_callback(key):
    return lambda tx: tx.set(key, (tx.get(key) or 0) + 1)


def test_transaction_applies_all_writes_and_returns_callback_result(template, key):
    source, missing, target, obsolete = (f"{{{key}}}:{suffix}" for suffix in "abcd")
    template.set(source, 10)
    template.set(obsolete, 0)

    def transfer_amount(tx):
        tx.set(source, tx.get(source) - 3, ttl=300)
        tx.increment(target, 3)
        tx.expire(target, 300)
        tx.delete(obsolete)
        return tx.get(source), tx.get(missing)

    assert template.transaction([source, missing], transfer_amount) == (10, None)
    assert template.multi_get([source, missing, target, obsolete]) == [7, None, 3, None]
    assert 200 < template.get_expire(source) <= 300
    assert 200 < template.get_expire(target) <= 300


@pytest.mark.parametrize("has_writes", [True, False])
def test_transaction_retries_when_watched_key_changes(template, raw_client, key, has_writes):
    observed_values = []

    def update_value(tx):
        observed_values.append(tx.get(key))
        if len(observed_values) == 1:
            raw_client.set(key, 5)
        if has_writes:
            create_increment_callback(key)(tx)

    template.transaction([key], update_value)
    assert (observed_values, template.get(key)) == ([None, 5], 6 if has_writes else 5)


def test_concurrent_transactions_lose_no_update(template, key):
    with ThreadPoolExecutor(4) as executor:
        list(
            executor.map(
                lambda _: template.transaction([key], create_increment_callback(key)), range(40)
            )
        )
    assert template.get(key) == 40


def test_transaction_raises_watch_error_after_last_attempt(template, raw_client, key):
    with pytest.raises(redis.WatchError, match="each of 3 attempts"):
        template.transaction([key], lambda tx: (raw_client.incr(key), tx.set(key, 0)), attempts=3)
    assert template.get(key) == 3


def test_callback_error_discards_writes_and_releases_connection(create_template, topology, key):
    template = create_template(topology.redis | SINGLE_CONNECTION_POOL)

    def update_value(tx):
        tx.set(key, 100)
        raise KeyError("callback error")

    with pytest.raises(KeyError, match="callback error"):
        template.transaction([key], update_value)
    template.transaction([key], create_increment_callback(key))
    assert template.get(key) == 1


def test_transaction_is_not_retried_after_lost_exec_reply(create_template, standalone, proxy, key):
    template = create_template(standalone.redis | {"port": proxy.port})
    proxy.drop_next_reply(b"EXEC", close=True)
    with pytest.raises(redis.ConnectionError):
        template.transaction([key], create_increment_callback(key))
    assert template.get(key) == 1


def test_transaction_retries_when_connection_closes_after_watch(create_container, standalone, key):
    client, observed_values = create_container(standalone.redis).redis(), []
    template = RedisTemplate(client, StringSerializer(), JsonSerializer())

    def update_value(tx):
        observed_values.append(tx.get(key))
        if len(observed_values) == 1:
            client.connection_pool.disconnect()
            standalone.create_client().set(key, 5)
        create_increment_callback(key)(tx)

    template.transaction([key], update_value)
    assert template.get(key) == 6


def test_transaction_raises_error_reply_of_queued_write(template, key):
    template.set(key, "text")
    with pytest.raises(redis.ResponseError, match="not an integer"):
        template.transaction([key], lambda tx: tx.increment(key))


def test_invalid_transaction_usage_raises_descriptive_errors(create_template, standalone, key):
    template = create_template(standalone.redis)
    with pytest.raises(ValueError, match="'other' is not watched"):
        template.transaction([key], lambda tx: tx.get("other"))
    with pytest.raises(ValueError, match="is over"):
        template.transaction([key], lambda tx: tx).set(key, 1)
    with pytest.raises(ValueError, match="at least one key"):
        template.transaction([], create_increment_callback(key))
    with pytest.raises(TypeError, match="list of keys"):
        template.transaction(key, create_increment_callback(key))


def test_cluster_transaction_rejects_keys_in_different_slots(create_template, cluster, key):
    template = create_template(cluster.redis)
    key_a, key_b = f"{{a}}{key}", f"{{b}}{key}"
    for watched_keys in [key_a], [key_a, key_b]:
        with pytest.raises(ValueError, match="one hash tag"):
            template.transaction(watched_keys, lambda tx: (tx.set(key_a, 1), tx.set(key_b, 1)))
    assert template.multi_get([key_a, key_b]) == [None, None]


def test_transaction_follows_migrated_slot(create_template, cluster, key):
    template, migrations = create_template(cluster.redis), []
    template.set(key, 1)
    cluster.migrate_slot(key)

    def update_value(tx):
        if not migrations:
            migrations.append(cluster.migrate_slot(key))
        create_increment_callback(key)(tx)

    template.transaction([key], update_value)
    assert template.get(key) == 2


def test_transaction_waits_for_slot_migration_to_end(create_template, cluster, key):
    template, source, futures = create_template(cluster.redis), cluster.get_primary(key), []
    template.set(key, 1)

    def count_ask_redirects():
        return source.admin.info("errorstats").get("errorstat_ASK", {"count": 0})["count"]

    def start_transaction():
        initial_count = count_ask_redirects()
        futures.append(executor.submit(template.transaction, [key], create_increment_callback(key)))
        wait_until(lambda: count_ask_redirects() > initial_count + 4)

    with ThreadPoolExecutor(1) as executor:
        cluster.migrate_slot(key, on_keys_moved=start_transaction)
    futures[0].result()
    assert template.get(key) == 2


def test_async_callback_is_awaited_cancellable_and_rejected_by_sync_template(
    create_container, topology, key
):
    container = create_container(topology.redis | SINGLE_CONNECTION_POOL)
    serializers = StringSerializer(), JsonSerializer()
    template = AsyncRedisTemplate(container.async_redis(), *serializers)

    async def update_value(tx):
        await asyncio.sleep(0)
        create_increment_callback(key)(tx)

    async def write_and_cancel(tx):
        tx.set(key, 100)
        asyncio.current_task().cancel()
        await asyncio.Future()

    async def main():
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(template.transaction([key], write_and_cancel))
        await template.transaction([key], update_value)
        return await template.get(key)

    assert asyncio.run(main()) == 1
    with pytest.raises(TypeError, match="AsyncRedisTemplate"):
        RedisTemplate(container.redis(), *serializers).transaction([key], update_value)


@pytest.mark.parametrize("interrupted_step", range(2, 8))
def test_interrupt_between_steps_returns_connection_to_pool(
    standalone, create_container, key, interrupted_step
):
    pool_settings = {"pool": {"max_active": 1, "max_wait": 0}}
    template = create_container(standalone.redis | pool_settings).redis_template()
    steps = itertools.count(1)

    def interrupt_driver(frame, event, function):
        is_driver = event == "c_return" and frame.f_code.co_name == "run_sync"
        if is_driver and function.__name__ == "send" and next(steps) == interrupted_step:
            raise KeyboardInterrupt

    sys.setprofile(interrupt_driver)
    try:
        with pytest.raises(KeyboardInterrupt):
            template.transaction([key], lambda transaction: transaction.set(key, 1))
    finally:
        sys.setprofile(None)
    template.set(key, 2)
    assert template.get(key) == 2
