"""Runs the scripts under Lua 5.4, which Dragonfly embeds instead of Lua 5.1."""

import pytest

from lockframework.protocol import scripts
from lockframework.template.commands import FencedCommandBuilder
from tests.protocol.lua54_client import Lua54Client
from tests.protocol.script_runner import ONE_HOUR_MS, ScriptRunner
from tests.protocol.test_model import GuardedScriptStateMachine, ScriptStateMachine, check_model


@pytest.fixture
def redis(standalone):
    with Lua54Client(**standalone.redis) as redis:
        yield redis


@pytest.fixture(params=[False, True], ids=["unguarded", "guarded"])
def lock(request, redis, prefix):
    return ScriptRunner(redis, prefix, is_guarded=request.param)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("return unpack(ARGV)", "unknown global unpack"),
        ("return {2 * 1e6}", "contains the float"),
        ("return redis.pcall('GET', 4 / 2)", "argument 2 is not a string"),
        ("return string.format('%d', 3 / 2)", "no integer representation"),
    ],
)
def test_client_rejects_script_that_needs_lua51(redis, source, expected_message):
    with pytest.raises(Exception, match=expected_message):
        redis.eval(source, 0)


@pytest.mark.parametrize("state_machine_class", [ScriptStateMachine, GuardedScriptStateMachine])
def test_scripts_match_reference_model(standalone, redis, prefix, state_machine_class):
    check_model(state_machine_class, standalone, redis, prefix, example_count=15)


@pytest.mark.parametrize("mode", ["x", "r", "2"])
def test_min_fence_deferred_revocation_and_min_hold(lock, mode):
    min_fence = 4_000_000_000_000_001
    assert lock.acquire_lock("lf1:a", mode, min_fence=min_fence) == min_fence + 1
    assert lock.run_script(scripts.REVOKE_SCRIPT, "", lock.list_holders()[0][2]) == 1
    assert lock.renew_lease("lf1:a") == -1
    assert lock.release_lease("lf1:a", "", 1, 60_000) == 1
    assert 30_000 < lock.list_holders()[0][1] < 61_000
    # The 1 ms block of the release has not shortened the block of the revocation.
    assert lock.redis.zscore(lock.keys[2], "lf1:a") > lock.redis.time()[0] * 1000 + ONE_HOUR_MS / 2


def test_foreign_locks_are_listed_and_expired(lock):
    lock.redis.hset(lock.lock_key, "redisson-holder", 1)
    assert lock.list_holders()[0][:2] == [b"", -1]
    lock.redis.set(lock.lock_key, "123e4567-e89b-12d3-a456-426614174000")
    assert lock.acquire_lock("lf1:a") is None
    assert lock.redis.pttl(lock.lock_key) > 0
    lock.redis.set(lock.lock_key, "1000000000000")
    assert lock.acquire_lock("lf1:a")


@pytest.mark.parametrize("retention", [60, float("inf")])
def test_fenced_script_rejects_lower_fence(redis, prefix, retention):
    builder, key = FencedCommandBuilder(prefix, retention, False), f"{prefix}value".encode()

    def run_fenced_script(fence, data=None, ttl=None):
        command = builder.build_command(key, fence, data, ttl, is_sharded=False)
        return redis.execute_command(*command)

    assert run_fenced_script(9, b"first", ttl=60) == [b"9", None]
    assert run_fenced_script(10, b"second") == [b"10", None]
    assert run_fenced_script(9, b"stale") == [b"10", None]
    assert run_fenced_script(11) == [b"11", b"second"]
