"""Commands, pipelines and transactions reach the new primary after a failover or slot migration.

Each test covers all six combinations of client and request kind, so that they share a deployment.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis

from lockframework.clients.async_client import create_async_client
from lockframework.clients.sync_client import close_client, create_client
from lockframework.config.settings import RedisSettings
from tests.support import Cluster, Sentinel


@pytest.fixture
def create_incrementers(key):
    """A factory of functions that increment `key`, each through a separate connected client."""
    sync_clients = []

    def create_for_deployment(deployment):
        settings = RedisSettings(**deployment.redis)
        sync_clients.extend(create_client(settings) for _ in range(3))
        async_clients = [create_async_client(settings) for _ in range(3)]
        incrementers = [
            lambda: sync_clients[0].incr(key),
            lambda: sync_clients[1].pipeline(transaction=False).incr(key).execute()[0],
            lambda: sync_clients[2].pipeline(transaction=True).incr(key).execute()[0],
            lambda: runner.run(async_clients[0].incr(key)),
            lambda: runner.run(async_clients[1].pipeline(transaction=False).incr(key).execute())[0],
            lambda: runner.run(async_clients[2].pipeline(transaction=True).incr(key).execute())[0],
        ]
        assert_each_adds_one(incrementers)
        return incrementers

    with asyncio.Runner() as runner:
        yield create_for_deployment
    for client in sync_clients:
        close_client(client)


def assert_each_adds_one(incrementers):
    counts = [increment_key() for increment_key in incrementers]
    assert counts == list(range(counts[0], counts[0] + len(incrementers)))


def test_clients_follow_sentinel_failover(create_incrementers):
    with Sentinel() as sentinel:
        incrementers = create_incrementers(sentinel)
        sentinel.sentinels[0].kill()
        sentinel.run_failover()
        assert_each_adds_one(incrementers)


@pytest.mark.usefixtures("require_cluster_support")
def test_clients_follow_cluster_slot_migration_and_failover(create_incrementers, key):
    with Cluster() as cluster:
        incrementers = create_incrementers(cluster)
        # A transaction would wait until the migration ends.
        non_transactional = incrementers[:2] + incrementers[3:5]
        cluster.migrate_slot(key, on_keys_moved=lambda: assert_each_adds_one(non_transactional))
        assert_each_adds_one(incrementers)
        cluster.run_failover(key)
        assert_each_adds_one(incrementers)

        cluster.get_primary(key).kill()
        cluster.wait_until_converged()
        # A client detects this failover only when a request to the old primary fails.
        for increment_key in incrementers:
            with suppress(redis.ConnectionError):
                increment_key()
        assert_each_adds_one(incrementers)


@pytest.mark.usefixtures("require_cluster_support")
def test_slot_migration_fails_no_concurrent_command(key):
    """Commands are not retried, so a slot map reload must not close connections in use."""
    stop_requested = threading.Event()

    def increment_until_stopped(client):
        increment_count = 0
        while not stop_requested.is_set():
            client.incr(key)
            client.get("a"), client.get("b"), client.get("c")  # One key is on each primary.
            increment_count += 1
        return increment_count

    with Cluster() as cluster, ThreadPoolExecutor(4) as executor:
        client = create_client(RedisSettings(**cluster.redis))
        futures = [executor.submit(increment_until_stopped, client) for _ in range(4)]
        try:
            for _ in range(6):
                cluster.migrate_slot(key)
        finally:
            stop_requested.set()
        assert sum(future.result() for future in futures) == int(client.get(key))
        close_client(client)
