"""A waiter's subscription does not work, while other clients keep the lock busy."""

import asyncio
import threading
import time
from contextlib import contextmanager

import pytest

from tests.continuity.contention import get_results
from tests.production.lock_helpers import assert_hand_off_works, get_call_count
from tests.support import Proxy, wait_until
from tests.support.resp_proxy import RespProxy
from tests.support.service_profiles import SERVICE_PROFILES
from tests.support.threads import run_in_thread


class HalfOpenProxy(Proxy):
    """A proxy that can stop forwarding on the connections that have subscribed."""

    def __init__(self, port):
        super().__init__(port)
        self._subscriber_forwarding_events = []

    def __exit__(self, *exc_info):
        for forwarding_enabled in self._subscriber_forwarding_events:
            forwarding_enabled.set()
        super().__exit__(*exc_info)

    def pause_subscribers(self):
        """Forward neither data nor a disconnect on the current subscribers' connections."""
        assert self._subscriber_forwarding_events
        for forwarding_enabled in self._subscriber_forwarding_events:
            forwarding_enabled.clear()

    def _serve_connection(self, connection):
        forwarding_enabled = threading.Event()
        forwarding_enabled.set()

        def record_request(request):
            if b"SUBSCRIBE" in request:
                self._subscriber_forwarding_events.append(forwarding_enabled)

        connection.forward_traffic(record_request, forwarding_enabled, forwarding_enabled)
        with self._lock:
            self._connections.remove(connection)
            connection.close_sockets()


@contextmanager
def keep_lock_busy(services, name):
    """Make each of `services` acquire `name` again as soon as it has released it."""
    stop_requested = threading.Event()

    def acquire_until_stopped(locks):
        while not stop_requested.is_set():
            with locks.lock(name):
                time.sleep(0.05)

    loops = [run_in_thread(acquire_until_stopped, locks) for locks in services]
    wait_until(lambda: services[0].inspect(name).holders)
    try:
        yield
    finally:
        stop_requested.set()
        get_results(loops)


def assert_waiters_are_granted_within_three_seconds(services, name):
    def acquire_repeatedly(locks):
        deadline = time.monotonic() + 3
        locks.acquire(name, wait=3).release()
        while time.monotonic() < deadline:
            locks.acquire(name, wait=3).release()
        for _ in range(3):  # The earlier grants could be coincidences.
            locks.acquire(name, wait=1).release()

    get_results([run_in_thread(acquire_repeatedly, locks) for locks in services])


@pytest.mark.parametrize("runtime", ["blocking", "asyncio"])
def test_waiter_with_half_open_subscription_is_granted(
    create_service_for_runtime, create_services, server, runtime
):
    with HalfOpenProxy(server.port) as proxy:
        locks = create_service_for_runtime(runtime, server.redis | {"port": proxy.port})
        assert_hand_off_works(locks)
        proxy.pause_subscribers()
        assert server.admin.client_kill_filter(_type="pubsub") == 1
        with keep_lock_busy(create_services(server.redis), "a"):
            assert_waiters_are_granted_within_three_seconds([locks], "a")


def test_waiter_that_numsub_cannot_see_is_granted(create_services, server):
    with RespProxy(server.port, SERVICE_PROFILES["hidden_subscribers"]) as proxy:
        redis = server.redis | {"port": proxy.port}
        with keep_lock_busy(create_services(redis)[:1], "a"):
            assert_waiters_are_granted_within_three_seconds(create_services(redis), "a")


def test_blocked_event_loop_does_not_fail_its_subscription(create_container, server):
    container = create_container(server.redis)
    lease = container.locks().acquire("a")

    async def wait_on_blocked_loop():
        waiter = asyncio.create_task(container.async_locks().acquire("a", wait=10))
        while not server.admin.pubsub_channels("lock:*"):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)  # The waiter joins the queue.
        wait_until(lambda: get_call_count(server, "publish") > 4)  # This blocks the loop.
        assert server.admin.pubsub_channels("lock:*")
        lease.release()
        await (await waiter).release()

    asyncio.run(wait_on_blocked_loop())
