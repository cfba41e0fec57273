"""Race conditions, each reproduced by forcing a specific order of events."""

import asyncio
import gc
import threading
import time
from unittest import mock

import pytest

from lockframework import LockError, LockLost, LockUnavailable
from lockframework.events import Acquired
from lockframework.protocol.keys import KeyLayout
from lockframework.protocol.scripts import ACQUIRE_SCRIPT
from lockframework.transport import busy_poll
from tests.support import Standalone, wait_until

# Creates a read lock with one expired reader and one reader that expires within a millisecond.
EXPIRING_READERS_SCRIPT = """
redis.call('DEL', unpack(KEYS))
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('SET', KEYS[1], 'lf1:group:r', 'PX', 50)
redis.call('ZADD', KEYS[4], now - 5, 'a', -1, '#a', now + 1, 'b', -2, '#b')
"""


def test_reader_joining_expiring_read_lock_blocks_writer(standalone, prefix):
    redis, keys = (
        standalone.create_client(),
        KeyLayout(prefix, is_cluster=False).get_lock_keys("name").script_keys,
    )
    run_acquire_script = redis.register_script(ACQUIRE_SCRIPT.source)
    create_expiring_readers = redis.register_script(EXPIRING_READERS_SCRIPT)
    pipeline = redis.pipeline(transaction=False)
    for _ in range(2000):
        create_expiring_readers(keys, client=pipeline)
        run_acquire_script(keys, [0, "lf1:reader", 30000, "r"], pipeline)
        run_acquire_script(keys, [0, "lf1:writer", 30000, "x"], pipeline)
    replies = pipeline.execute()
    assert {
        (type(reader_reply), type(writer_reply))
        for reader_reply, writer_reply in zip(replies[1::3], replies[2::3], strict=True)
    } == {(int, list)}


def test_shutdown_between_grant_and_with_body_skips_body(container):
    container.listeners.override(
        [lambda event: isinstance(event, Acquired) and container.shutdown_resources()]
    )
    with pytest.raises(LockError, match="shut down"), container.locks().lock("name"):
        pytest.fail("the body ran after shutdown")


def test_resolving_another_provider_does_not_undo_shutdown(container):
    locks = container.locks()
    container.shutdown_resources()
    container.redis()
    with pytest.raises(LockUnavailable, match="shut down"):
        locks.acquire("name")


def test_queue_time_does_not_count_towards_max_hold(container, other_locks):
    threading.Timer(0.7, other_locks.acquire("name").release).start()
    lease = container.locks().acquire("name", max_hold=2)
    granted_at = time.monotonic()
    wait_until(lambda: not lease.held)
    assert 1.7 < time.monotonic() - granted_at < 3


def test_renewal_resumes_after_thread_start_failure(container):
    locks, loss_reported = container.locks(), threading.Event()
    unrenewed_lease = locks.acquire("unrenewed", ttl=0.3)
    unrenewed_lease.on_lost(loss_reported.set)
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("no thread")):
        assert loss_reported.wait(10)
    with locks.lock("later", ttl=1) as lease:
        wait_until(lambda: locks.inspect("later").holders[0].age > 1.1)
        assert lease.held


def test_waiter_on_closed_event_loop_is_dequeued(container, other_locks):
    with other_locks.lock("name"):
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        task = loop.create_task(container.async_locks().acquire("name"))
        wait_until(
            lambda: (
                loop.run_until_complete(asyncio.sleep(0.01)) or other_locks.inspect("name").queue
            )
        )
        loop.close()
        wait_until(lambda: not other_locks.inspect("name").queue)
    assert not task.done()


def test_blocked_event_loop_does_not_cause_request_timeout(container):
    async def main():
        acquire_task = asyncio.create_task(container.async_locks().try_acquire("name"))
        await asyncio.sleep(0)
        time.sleep(1)
        async with await acquire_task as lease:
            return lease.held

    assert asyncio.run(main())


def test_tight_lock_loop_does_not_starve_event_loop(container, monkeypatch):
    # With a 10 s limit, the task reads every reply by busy polling.
    monkeypatch.setattr(busy_poll, "MAX_POLL_DURATION", 10)

    async def main():
        loop, executed_callbacks = asyncio.get_running_loop(), []
        for cycle_index in range(200):
            async with container.async_locks().lock("name"):
                assert len(executed_callbacks) == 2 * cycle_index
                loop.call_soon(executed_callbacks.append, "during the release")
            assert len(executed_callbacks) == 2 * cycle_index + 1
            loop.call_soon(executed_callbacks.append, "during the acquire")

    asyncio.run(main())


def test_loss_is_detected_after_idle_connection_closes(standalone, proxy, create_container, prefix):
    locks = create_container(standalone.redis | {"port": proxy.port}).locks()
    with pytest.raises(LockLost), locks.lock("name"):
        standalone.create_client().delete(f"{prefix}name")
        proxy.drop_connections()
        time.sleep(0.05)  # The closed connection stays idle until the release.


def test_info_reply_from_before_restart_does_not_end_restart_quarantine(create_container):
    async def main(container, server):
        async_locks = container.async_locks()
        await async_locks.health()
        await asyncio.sleep(1)  # After this delay, the next request includes an INFO command.
        inspect_task = asyncio.create_task(async_locks.inspect("name"))
        await asyncio.sleep(0)
        wait_until(lambda: server.create_client().info()["uptime_in_seconds"] > 3)
        server.restart()
        for _ in range(2):
            with pytest.raises(LockUnavailable, match="restarted"):
                container.locks().try_acquire("name")
            await asyncio.gather(inspect_task, return_exceptions=True)

    with Standalone() as deployment:
        asyncio.run(main(create_container(deployment.redis, ttl=3), deployment.server))


def test_acquire_and_release_create_no_reference_cycles(container):
    locks = container.locks()
    locks.health()
    gc.collect()
    gc.disable()
    try:
        for _ in range(1000):
            with locks.lock("name"):
                pass
        assert gc.collect() < 1000
    finally:
        gc.enable()
