"""The `min_fence` argument of the acquire script, which matters after the clock has gone back."""

import pytest

from tests.protocol.script_runner import ScriptRunner

FUTURE_FENCE = 4_000_000_000_000_001


@pytest.fixture(params=[False, True], ids=["unguarded", "guarded"])
def lock(request, standalone, prefix):
    return ScriptRunner(standalone.create_client(), prefix, is_guarded=request.param)


@pytest.mark.parametrize("mode", ["x", "r", "2"])
def test_grant_exceeds_min_fence_above_server_time(lock, mode):
    assert lock.acquire_lock("lf1:a", mode, min_fence=FUTURE_FENCE) == FUTURE_FENCE + 1


def test_handoff_exceeds_min_fence_of_busy_request(lock):
    lock.acquire_lock("lf1:a")
    lock.enqueue_waiter("lf1:b", min_fence=FUTURE_FENCE)
    lock.release_lease("lf1:a")
    assert lock.redis.get(lock.lock_key) == b"lf1:b:%d" % (FUTURE_FENCE + 1)


def test_min_fence_never_lowers_counter(lock):
    lock.redis.set(lock.fence_key, FUTURE_FENCE + 10)
    assert lock.acquire_lock("lf1:a", min_fence=FUTURE_FENCE) == FUTURE_FENCE + 11


def test_min_fence_below_server_time_is_not_stored(lock):
    lock.redis.set(lock.lock_key, "foreign", px=60_000)
    assert lock.acquire_lock("lf1:a", min_fence=5) is None
    assert not lock.redis.exists(lock.fence_key)
