"""Leader election with `campaign`."""

import asyncio

import pytest

from tests.support import async_wait_until, wait_until


@pytest.fixture(params=["blocking", "asyncio"])
def start_candidate(request, standalone, background_loop, create_container):
    """Yield a function that starts a candidate in a new container.

    The candidate appends "+<candidate_id>" to `event_log` when it is elected, and "-<candidate_id>"
    when it is revoked. Its `stop` method is synchronous in both runtimes.
    """
    candidates = []

    def run_on_loop(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, background_loop).result()

    def start_candidate(
        candidate_id, event_log, redis=standalone.redis, after_elected=lambda: None, **lock_settings
    ):
        container = create_container(redis, **lock_settings)

        def on_elected(lease):
            event_log.append(f"+{candidate_id}")
            after_elected()

        callbacks = {
            "on_elected": on_elected,
            "on_revoked": lambda: event_log.append(f"-{candidate_id}"),
        }

        async def start_async_campaign():
            return container.async_locks().campaign("leader", **callbacks)

        if request.param == "blocking":
            candidate = container.locks().campaign("leader", **callbacks)
        else:
            candidate = run_on_loop(start_async_campaign())
            candidate.stop = lambda stop=candidate.stop: run_on_loop(stop())
        candidate.container = container
        candidates.append(candidate)
        return candidate

    yield start_candidate
    for candidate in candidates:
        candidate.stop()


@pytest.fixture
def start_leader_and_follower(start_candidate, other_locks):
    def start_leader_and_follower(event_log, **options):
        first_candidate = start_candidate("a", event_log, **options)
        wait_until(lambda: event_log)
        second_candidate = start_candidate("b", event_log)
        wait_until(lambda: other_locks.inspect("leader").queue)
        return first_candidate, second_candidate

    return start_leader_and_follower


def test_step_down_transfers_leadership_and_requeues_candidate(
    start_leader_and_follower, other_locks
):
    assert other_locks.leader("leader") is None
    first_candidate, second_candidate = start_leader_and_follower(event_log := [])
    assert (first_candidate.is_leader, second_candidate.is_leader) == (True, False)
    fence = other_locks.leader("leader").fence
    first_candidate.step_down()
    wait_until(lambda: len(event_log) == 3 and other_locks.inspect("leader").queue)
    assert other_locks.leader("leader").fence > fence
    second_candidate.stop()
    wait_until(lambda: len(event_log) == 5)
    assert event_log == ["+a", "-a", "+b", "-b", "+a"]


def test_stopped_follower_is_removed_from_queue(start_leader_and_follower, other_locks):
    _, second_candidate = start_leader_and_follower(event_log := [])
    second_candidate.step_down()
    second_candidate.stop()
    assert (event_log, other_locks.inspect("leader").queue) == (["+a"], ())


def test_container_shutdown_transfers_leadership(start_leader_and_follower):
    first_candidate, _ = start_leader_and_follower(event_log := [], shutdown_grace=5)
    first_candidate.container.shutdown_resources()
    wait_until(lambda: len(event_log) == 3)
    assert event_log == ["+a", "-a", "+b"]


def test_candidate_is_reelected_after_lease_loss_and_outage(
    start_candidate, standalone, proxy, prefix
):
    candidate = start_candidate(
        "a", event_log := [], standalone.redis | {"port": proxy.port}, ttl=0.6
    )
    wait_until(lambda: event_log)
    standalone.create_client().delete(f"{prefix}leader")
    wait_until(lambda: len(event_log) == 3)
    proxy.refuse_connections()
    wait_until(lambda: len(event_log) == 4)
    assert not candidate.is_leader
    proxy.accept_connections()
    wait_until(lambda: len(event_log) == 5)
    assert event_log == ["+a", "-a", "+a", "-a", "+a"]


def test_exception_in_on_elected_transfers_leadership(start_candidate, caplog):
    start_candidate("a", event_log := [], after_elected=lambda: 1 / 0)
    wait_until(lambda: len(event_log) >= 2)
    second_candidate = start_candidate("b", event_log)
    wait_until(lambda: second_candidate.is_leader and "ZeroDivisionError" in caplog.text)
    assert event_log[:2] == ["+a", "-a"]


def test_configured_max_hold_does_not_end_leadership(start_candidate, other_locks):
    start_candidate("a", event_log := [], ttl=0.6, max_hold=0.1)
    wait_until(lambda: (leader := other_locks.leader("leader")) and leader.age > 0.8)
    assert event_log == ["+a"]


def test_async_callbacks_complete_before_leader_lock_is_released(
    standalone, create_container, other_locks
):
    observed_kinds = []

    async def record_lock_kind(*_):
        await asyncio.sleep(0.01)
        observed_kinds.append(other_locks.inspect("leader").kind)

    async def main():
        locks = create_container(standalone.redis).async_locks()
        async with locks.campaign(
            "leader", on_elected=record_lock_kind, on_revoked=record_lock_kind
        ):
            await async_wait_until(lambda: observed_kinds)
        return await locks.leader("leader")

    assert (asyncio.run(main()), observed_kinds) == (None, ["exclusive", "exclusive"])


def test_cancelled_error_from_on_revoked_does_not_end_campaign(standalone, create_container):
    tasks = []

    def start_task(lease):
        tasks.append(asyncio.create_task(asyncio.Event().wait()))

    async def cancel_task():
        tasks[-1].cancel()
        await tasks[-1]

    async def main():
        locks = create_container(standalone.redis).async_locks()
        async with locks.campaign(
            "leader", on_elected=start_task, on_revoked=cancel_task
        ) as candidate:
            await async_wait_until(lambda: tasks)
            candidate.step_down()
            await async_wait_until(lambda: len(tasks) == 2)
        return await locks.leader("leader")

    assert asyncio.run(main()) is None
