"""The asyncio client with several event loops, forks and cancellations."""

import asyncio
import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from lockframework.clients.async_client import close_async_client, create_async_client
from lockframework.config.settings import RedisSettings
from tests.support import async_wait_until, wait_until

pytestmark = pytest.mark.filterwarnings(
    "error::ResourceWarning:redis", "error::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture
def client(topology, key):
    pool = {"max_active": 1, "max_wait": "2s"}
    return create_async_client(RedisSettings(**topology.redis, client_name=key, pool=pool))


def test_closed_event_loops_leak_no_connections_or_references(client, key, list_connections):
    loops = weakref.WeakSet()
    script = client.register_script("return redis.call('incr', KEYS[1])")

    async def run_script():
        loops.add(asyncio.get_running_loop())
        return await script([key])

    assert [asyncio.run(run_script()) for _ in range(5)] == [1, 2, 3, 4, 5]
    wait_until(lambda: not list_connections())
    gc.collect()
    assert len(loops) <= 1


def test_client_serves_concurrent_event_loops(client, key):
    async def increment_concurrently():
        return await asyncio.gather(*(client.incr(key) for _ in range(20)))

    with ThreadPoolExecutor(4) as executor:
        batches = executor.map(lambda _: asyncio.run(increment_concurrently()), range(4))
        assert sorted(value for batch in batches for value in batch) == list(range(1, 81))


def test_command_succeeds_when_loop_has_not_yet_seen_server_disconnect(
    client, key, list_connections
):
    with asyncio.Runner() as runner:
        runner.run(client.incr(key))

        async def kill_connections_and_increment():
            for connection in list_connections():
                connection["server"].admin.client_kill_filter(_id=connection["id"])
            return await client.incr(key)

        assert runner.run(kill_connections_and_increment()) == 2


def test_close_while_loop_is_stopped_disconnects_and_client_reconnects(
    client, key, list_connections
):
    with asyncio.Runner() as runner:
        runner.run(client.incr(key))
        close_async_client(client)
        wait_until(lambda: not list_connections())
        assert runner.run(client.incr(key)) == 2


def test_close_inside_running_loop_disconnects_and_client_reconnects(client, key, list_connections):
    async def main():
        await client.incr(key)
        close_async_client(client)
        assert await client.incr(key) == 2
        close_async_client(client)
        await async_wait_until(lambda: not list_connections())
        await client.incr(key)
        await client.aclose()
        await async_wait_until(lambda: not list_connections())

    asyncio.run(main())


@pytest.mark.parametrize("iteration_count", range(4))
def test_close_shortly_before_loop_shutdown_leaks_no_connection(
    client, key, list_connections, iteration_count
):
    async def main():
        await client.incr(key)
        close_async_client(client)
        for _ in range(iteration_count):
            await asyncio.sleep(0)

    asyncio.run(main())
    wait_until(lambda: not list_connections())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_does_not_close_parent_connections(client, key, list_connections):
    with asyncio.Runner() as runner:
        runner.run(client.incr(key))
        parent_connection_ids = {connection["id"] for connection in list_connections()}
        if not (child_pid := os.fork()):
            exit_status = 1
            try:
                asyncio.run(client.incr(key))
                close_async_client(client)
                gc.collect()
                exit_status = 0
            finally:
                os._exit(exit_status)
        assert os.waitpid(child_pid, 0)[1] == 0
        assert runner.run(client.incr(key)) == 3
        wait_until(
            lambda: {connection["id"] for connection in list_connections()} == parent_connection_ids
        )


@pytest.mark.parametrize("is_connected", [True, False], ids=["connected", "connecting"])
def test_cancellation_at_any_await_propagates_and_releases_connection(client, key, is_connected):
    async def main():
        for iteration_count in count():
            await client.set(key, iteration_count)
            if not is_connected:
                await client.aclose()
            task = asyncio.create_task(client.strlen(key))
            for _ in range(iteration_count):
                await asyncio.sleep(0)
            if not task.cancel():
                break
            with pytest.raises(asyncio.CancelledError):
                await task
            # The pool's only connection is free and has no unread reply to the cancelled command.
            assert await client.get(key) == b"%d" % iteration_count
        assert iteration_count > 1

    asyncio.run(main())


def test_transaction_reuses_connections_of_calling_loop(client, topology, key):
    def count_accepted_connections():
        return sum(
            server.admin.info("stats")["total_connections_received"] for server in topology.servers
        )

    async def double_value():
        async with client.pipeline(transaction=True) as pipeline:
            await pipeline.watch(key)
            value = int(await pipeline.get(key))
            pipeline.multi()
            await pipeline.set(key, value * 2).execute()

    async def main():
        await client.set(key, 1)
        initial_count = count_accepted_connections()
        for _ in range(10):
            await double_value()
        assert count_accepted_connections() - initial_count < 10
        assert await client.get(key) == b"1024"

    asyncio.run(main())
