"""The framework integration mistakes that docs/frameworks.md describes."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from typing import Annotated

import httpx
import pytest
from dependency_injector import providers
from fastapi import Depends, FastAPI, Response

from lockframework import Lease, LockTimeout, locked
from tests.support import async_wait_until, wait_until

pytest_plugins = ["lockframework.testing"]


@pytest.fixture
def locks(lock_container):
    return lock_container.locks()


def get_post_status(app, path):
    async def send_request():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
            return await client.post(path)

    return asyncio.run(send_request()).status_code


def test_locked_above_route_decorator_has_no_effect(locks, lock_faults):
    app = FastAPI(exception_handlers={LockTimeout: lambda *_: Response(status_code=409)})

    @app.post("/below")
    @locked("sale", using=locks)
    def handle_locked_below(): ...

    @locked("sale", using=locks)
    @app.post("/above")
    def handle_locked_above(): ...

    lock_faults.hold("sale")
    assert (get_post_status(app, "/below"), get_post_status(app, "/above")) == (409, 200)


@pytest.mark.parametrize(("is_lock_outermost", "expected_row_count"), [(True, 1), (False, 0)])
def test_write_is_visible_at_release_only_if_lock_encloses_transaction(
    standalone, create_container, tmp_path, is_lock_outermost, expected_row_count
):
    def record_row_count(event):
        # Runs at the grant and at the release, where it reads what the next holder would read.
        row_counts.append(reader.execute("SELECT count(*) FROM sales").fetchone()[0])

    @contextmanager
    def begin_transaction():
        with writer:
            yield

    def insert_sale():
        writer.execute("INSERT INTO sales VALUES (1)")

    row_counts, container = [], create_container(standalone.redis)
    container.listeners.add_args(providers.Object(record_row_count))
    lock_decorator = locked("sale", using=container.locks)
    with (
        closing(sqlite3.connect(tmp_path / "db")) as writer,
        closing(sqlite3.connect(tmp_path / "db")) as reader,
    ):
        writer.execute("CREATE TABLE sales (id)")
        (
            lock_decorator(begin_transaction()(insert_sale))
            if is_lock_outermost
            else begin_transaction()(lock_decorator(insert_sale))
        )()
    assert row_counts == [0, expected_row_count]


@pytest.mark.parametrize(("scope", "expected_status"), [("function", 500), ("request", 200)])
def test_lost_lease_fails_response_only_with_function_scoped_dependency(
    locks, lock_faults, scope, expected_status
):
    app = FastAPI()

    def lock_cart():
        with locks.lock("cart") as lease:
            yield lease

    @app.post("/")
    def handle_request(lease: Annotated[Lease, Depends(lock_cart, scope=scope)]): ...

    lock_faults.lose_when_taken("cart")
    assert get_post_status(app, "/") == expected_status


@pytest.mark.parametrize("holder_runtime", ["blocking", "asyncio"])
def test_blocking_acquire_raises_on_event_loop_that_holds_lock(
    lock_container, locks, holder_runtime
):
    async def acquire_lease():
        if holder_runtime == "blocking":
            return locks.acquire("a")
        return await lock_container.async_locks().acquire("a")

    async def main():
        lease = await asyncio.create_task(acquire_lease())
        with (
            pytest.raises(RuntimeError, match=r"block the event loop.*async_locks"),
            locks.lock("a"),
        ):
            pass
        assert lease.held
        assert locks.try_acquire("a") is None

    asyncio.run(main())
    wait_until(lambda: not locks.inspect("a").queue)


def test_blocking_acquire_raises_on_event_loop_with_earlier_waiter(lock_container, lock_faults):
    locks = lock_container.locks()

    async def main():
        lease = lock_faults.hold("a", real_wait=True)
        earlier_waiter = asyncio.create_task(lock_container.async_locks().acquire("a"))
        await async_wait_until(lambda: locks.inspect("a").queue)
        with pytest.raises(RuntimeError, match="block the event loop"):
            locks.acquire("a")
        lease.release()
        assert (await earlier_waiter).held

    asyncio.run(main())


def test_blocking_wait_on_event_loop_warns_once_if_holder_is_another_process(
    locks, lock_faults, caplog
):
    async def main():
        with locks.lock("free"):
            assert await asyncio.to_thread(locks.try_acquire, "a", wait=0.05) is None
        assert caplog.messages == []
        for _ in range(2):
            assert locks.try_acquire("a", wait=0.2) is None

    lock_faults.hold("a", real_wait=True)
    asyncio.run(main())
    (warning,) = caplog.messages
    assert "'a' blocks a running event loop: use async_locks" in warning


LATE_GEVENT_PATCH_SCRIPT = """
from lockframework import LockContainer
from gevent import monkey; monkey.patch_all()
import contextvars, gevent

locks = LockContainer().locks()
with locks.lock("a"):
    child = gevent.spawn(contextvars.copy_context().run, locks.lock("a", wait=0).__enter__)
    child.join()
print(type(child.exception).__name__)
"""


def test_greenlet_with_inherited_context_does_not_reenter_lock(lock_container):
    command = [sys.executable, "-c", LATE_GEVENT_PATCH_SCRIPT]
    assert subprocess.check_output(command, text=True) == "LockTimeout\n"
