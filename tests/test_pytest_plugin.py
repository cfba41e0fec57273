"""The `lockframework.testing` pytest plugin, used as in an application's test suite."""

import asyncio
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from dependency_injector import containers, providers
from redis import UsernamePasswordCredentialProvider

from lockframework import (
    ConfigError,
    LockContainer,
    LockLost,
    LockTimeout,
    Settings,
    current_lease,
    locked,
)
from tests.support import wait_until

pytest_plugins = ["lockframework.testing", "pytester"]


@locked("order:{order_id}")
def pay_order(order_id, action=lambda: "paid"):
    return action()


@locked("order:{order_id}")
async def pay_order_async(order_id, action=lambda: "paid"):
    return action()


@pytest.fixture(params=["blocking", "asyncio"])
def run_checkout(request, lock_container):
    lock_container.wire(modules=[sys.modules[__name__]])
    return (
        pay_order
        if request.param == "blocking"
        else lambda *args: asyncio.run(pay_order_async(*args))
    )


@pytest.fixture
def locks(lock_container):
    return lock_container.locks()


def test_hold_causes_timeout_without_configured_wait(run_checkout, lock_faults, locks):
    lease = lock_faults.hold("order:7")
    with pytest.raises(LockTimeout, match=r"'order:7' is still held after \d\.\d\d s"):
        run_checkout(7)
    assert run_checkout(8) == "paid"
    assert locks.inspect("order:7").queue == ()
    lease.release()
    assert run_checkout(7) == "paid"


def test_hold_blocks_every_lock_kind(lock_faults, locks):
    lock_faults.hold("a")
    assert locks.try_acquire("a") is None
    for context_manager in locks.read("a"), locks.semaphore("a", 3), locks.lock_all(["0", "a"]):
        with pytest.raises(LockTimeout), context_manager:
            pass


def test_hold_can_acquire_read_lock_or_semaphore_permit(lock_faults, locks):
    lock_faults.hold("doc", shared=True)
    lock_faults.hold("pool", limit=2)
    with locks.read("doc"), locks.semaphore("pool", 2):
        assert locks.try_acquire("pool", limit=2, wait=60) is None
    assert locks.try_acquire("doc", wait=60) is None


@pytest.mark.parametrize(("real_wait", "wait"), [(True, 60), (False, math.inf)])
def test_real_or_infinite_wait_blocks_until_release(lock_faults, locks, real_wait, wait):
    lease = lock_faults.hold("a", real_wait=real_wait)
    with ThreadPoolExecutor() as executor:
        waiter = executor.submit(locks.acquire, "a", wait=wait)
        wait_until(lambda: any(entry.waited > 0.05 for entry in locks.inspect("a").queue))
        lease.release()
        assert waiter.result().fence > lease.fence


def test_lose_inside_critical_section_raises_lock_lost(run_checkout, lock_faults, locks):
    observed_states = []

    def lose_lease():
        observed_states.append(current_lease().held)
        lock_faults.lose("order:7")
        observed_states.extend([current_lease().held, locks.inspect("order:7").kind])

    with pytest.raises(LockLost, match="order:7"):
        run_checkout(7, lose_lease)
    assert observed_states == [True, False, "free"]


def test_lose_calls_on_lost_and_does_not_affect_other_holders(lock_faults, locks):
    lost_event, other_holder_lease = threading.Event(), lock_faults.hold("doc", shared=True)
    lease, unrelated_lease = locks.acquire("doc", shared=True), locks.acquire("other")
    lease.on_lost(lost_event.set)
    lock_faults.lose("doc")
    assert lost_event.wait(10)
    assert [holder.fence for holder in locks.inspect("doc").holders] == [other_holder_lease.fence]
    assert unrelated_lease.held


def test_lose_revokes_leadership_and_candidate_is_reelected(lock_faults, locks):
    leader_leases = []
    with locks.campaign("leader", on_elected=leader_leases.append):
        wait_until(lambda: leader_leases)
        lock_faults.lose("leader")
        assert not leader_leases[0].held
        wait_until(lambda: len(leader_leases) == 2)


def test_lose_raises_assertion_error_if_lock_is_not_held(lock_faults):
    with pytest.raises(AssertionError, match="use lose_when_taken"):
        lock_faults.lose("order:7")


def test_lose_when_taken_affects_only_next_lease_on_name(run_checkout, lock_faults):
    held_states = []
    lock_faults.lose_when_taken("order:7")
    lock_faults.hold("order:7").release()
    assert run_checkout(8) == "paid"
    with pytest.raises(LockLost):
        run_checkout(7, lambda: held_states.append(current_lease().held))
    assert held_states == [False]
    assert run_checkout(7) == "paid"


def test_lose_when_taken_applies_to_acquire_and_lock_all(lock_faults, locks):
    lock_faults.lose_when_taken("a")
    assert not locks.acquire("a").held
    lock_faults.lose_when_taken("b")
    with pytest.raises(LockLost, match="'b'"), locks.lock_all(["a", "b"]) as leases:
        held_by_name = {name: lease.held for name, lease in leases.items()}
    assert held_by_name == {"a": True, "b": False}


@pytest.fixture
def application_settings(standalone, prefix):
    """Return settings for a server that the isolated container must never connect to."""
    redis = standalone.redis | {"pool": {"max_active": 3}, "client_name": "shop"}
    return Settings(redis=redis, lock={"prefix": prefix, "ttl": "7s"})


def test_isolate_locks_redirects_nested_container_and_keeps_settings(
    isolate_locks, application_settings, lock_server
):
    class Application(containers.DeclarativeContainer):
        locking = providers.Container(
            LockContainer,
            settings=application_settings,
            credential_provider=UsernamePasswordCredentialProvider("app", "for production"),
        )

    application = Application()
    early_locks = application.locking.locks()  # Simulates a service created at import time.
    container = isolate_locks(application)
    with early_locks.lock("a"):
        assert 0 < container.redis().ttl(f"{application_settings.lock.prefix}a") <= 7
    redis = application.locking.settings().redis
    assert (redis.port, redis.pool.max_active, redis.client_name) == (lock_server.port, 3, "shop")


def test_isolate_locks_rejects_container_with_existing_redis_client(
    isolate_locks, application_settings
):
    container = LockContainer(settings=application_settings)
    container.redis()
    with pytest.raises(ConfigError, match="not at import"):
        isolate_locks(container)


def test_isolate_locks_rejects_container_without_lock_container(isolate_locks):
    with pytest.raises(TypeError, match="found 0"):
        isolate_locks(containers.DynamicContainer())


def test_container_created_during_test_uses_lock_server(lock_faults, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    container = LockContainer.from_file()
    lock_faults.hold("a")
    assert container.locks().try_acquire("a") is None
    container.shutdown_resources()


def test_application_tests_are_isolated_from_each_other(pytester, standalone):
    pytester.makefile(".yml", application=f"redis: {{host: 127.0.0.1, port: {standalone.port}}}")
    pytester.makepyfile(
        shop="""
        from lockframework import LockContainer, locked

        @locked("order:{order_id}")
        def pay_order(order_id):
            return container.redis().incr("payments")

        container = LockContainer.from_file()
        container.wire(modules=[__name__])
        locks = container.locks()
        """,
        conftest="""
        import pytest, shop

        pytest_plugins = ["lockframework.testing"]

        @pytest.fixture
        def lock_container(isolate_locks):
            return isolate_locks(shop.container)
        """,
        test_shop="""
        import pytest, shop

        @pytest.mark.parametrize("should_shut_down", [False, True, False])
        def test_starts_clean_and_leaks_state(lock_faults, should_shut_down):
            assert shop.pay_order(7) == 1
            lock_faults.hold("order:7")
            lock_faults.lose_when_taken("order:7")
            assert shop.locks.acquire("unreleased", wait=0).held
            if should_shut_down:
                shop.container.shutdown_resources()
        """,
    )
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=3)
