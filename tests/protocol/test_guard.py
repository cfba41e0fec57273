"""The guarded variants of the scripts, which keep leases on a server that evicts keys."""

import pytest
from redis.exceptions import ResponseError

from lockframework.protocol import scripts
from tests.production.test_acl import LOCK_RULES
from tests.protocol.script_runner import ONE_HOUR_MS, ScriptRunner
from tests.support import Server, wait_until

parametrize_mode = pytest.mark.parametrize("mode", ["x", "r", "1"])


@pytest.fixture
def lock(standalone, prefix):
    return ScriptRunner(standalone.create_client(), prefix, name="a name\n\0")


@pytest.fixture
def unguarded_lock(lock, prefix):
    return ScriptRunner(lock.redis, prefix, name="a name\n\0", is_guarded=False)


@pytest.fixture
def server():
    with Server("--maxmemory-policy", "volatile-ttl") as server:
        yield server


@pytest.fixture
def restricted_client(server):
    """Return a client of `server` that has only the smallest documented ACL."""
    rules = "on", f">{server.password}", "~lock:*", *LOCK_RULES.split()
    server.admin.execute_command("ACL", "SETUSER", "locks", *rules)
    return server.create_client(username="locks")


@parametrize_mode
def test_evicted_lease_is_restored_with_its_fence_and_expiry(lock, mode):
    fence = lock.acquire_lock("lf1:a", mode, ttl_ms=30_000)
    lock.renew_lease("lf1:a", 60_000)
    lock.evict_lock()
    assert lock.acquire_lock("lf1:b") is None
    [(token, ttl_ms, _)] = lock.list_holders()
    assert token == b"lf1:a:%d" % fence
    assert 30_000 < ttl_ms < 61_000
    assert 30_000 < lock.redis.pttl(lock.lock_key) < 61_000


@parametrize_mode
def test_evicted_lease_still_expires(lock, mode):
    lock.acquire_lock("lf1:a", mode, ttl_ms=50)
    wait_until(lambda: lock.evict_lock() or lock.acquire_lock("lf1:b"))
    assert lock.list_recorded_ids() == ["lf1:b"]


@parametrize_mode
def test_min_hold_sets_recorded_expiry(lock, mode):
    lock.acquire_lock("lf1:a", mode)
    assert lock.release_lease("lf1:a", "", "", 60_000) == 1
    lock.evict_lock()
    [(_, ttl_ms, _)] = lock.list_holders()
    assert 30_000 < ttl_ms < 61_000


@parametrize_mode
def test_handoff_to_unguarded_waiter_leaves_no_record(lock, unguarded_lock, mode):
    lock.acquire_lock("lf1:a")
    unguarded_lock.enqueue_waiter("lf1:b", mode)
    lock.release_lease("lf1:a")
    assert lock.list_recorded_ids() == []
    assert unguarded_lock.release_lease("lf1:b") == 1
    assert lock.acquire_lock("lf1:c")


@parametrize_mode
def test_overwritten_lease_is_not_restored(lock, mode):
    lock.acquire_lock("lf1:a", mode)
    lock.evict_lock()
    lock.redis.hset(lock.lock_key, "foreign", 1)
    assert lock.renew_lease("lf1:a") == 0
    lock.redis.delete(lock.lock_key)
    assert lock.renew_lease("lf1:a") == 0


def test_newest_of_conflicting_records_is_restored(lock, unguarded_lock):
    lock.acquire_lock("lf1:a")
    unguarded_lock.enqueue_waiter("lf1:b", "r")
    unguarded_lock.release_lease("lf1:a")
    lock.acquire_lock("lf1:b", "r")
    lock.evict_lock()
    assert (lock.renew_lease("lf1:a"), lock.renew_lease("lf1:b")) == (0, 1)
    lock.release_lease("lf1:b")
    assert lock.list_recorded_ids() == []


def test_unrecorded_reader_blocks_writer_after_shared_holders_key_is_evicted(lock, unguarded_lock):
    unguarded_lock.acquire_lock("lf1:a", "r")
    lock.redis.delete(lock.shared_holders_key)
    assert lock.acquire_lock("lf1:b") is None


def test_record_of_another_lock_with_same_hash_is_ignored(lock, prefix):
    other_lock = ScriptRunner(lock.redis, prefix, "other")
    lock.acquire_lock("lf1:a")
    other_lock.acquire_lock("lf1:b")
    scores = dict(lock.redis.zrange(lock.holders_key, 0, -1, withscores=True))
    lock_record, other_record = sorted(scores)
    lock.redis.zadd(lock.holders_key, {other_record: scores[lock_record]})
    assert lock.release_lease("lf1:a") == 1
    assert lock.acquire_lock("lf1:c")
    assert lock.list_recorded_ids() == ["lf1:b", "lf1:c"]


def test_each_request_sweeps_bounded_number_of_expired_records(lock, prefix):
    for index in range(40):
        ScriptRunner(lock.redis, prefix, f"other{index}").acquire_lock(f"lf1:{index}")
    lock.redis.zadd(
        lock.expiries_key, dict.fromkeys(lock.redis.zrange(lock.expiries_key, 0, -1), 1)
    )
    record_counts = []
    for _ in range(3):
        lock.list_holders()
        record_counts.append(len(lock.list_recorded_ids()))
    assert record_counts == [24, 8, 0]


def test_command_count_does_not_depend_on_holder_count(server):
    lock = ScriptRunner(server.admin, "lock:")

    def count_commands():
        server.admin.config_resetstat()
        lock.acquire_lock("lf1:reader", "r")
        lock.renew_lease("lf1:reader")
        lock.release_lease("lf1:reader")
        entry = lock.enqueue_waiter("lf1:writer")
        lock.run_script(scripts.HEARTBEAT_SCRIPT, entry)
        lock.release_lease("lf1:writer", entry, "", "")
        return {name: stats["calls"] for name, stats in server.admin.info("commandstats").items()}

    lock.acquire_lock("lf1:first", "r")
    expected_counts = count_commands()
    for index in range(200):
        lock.acquire_lock(f"lf1:{index}", "r")
    assert count_commands() == expected_counts


@parametrize_mode
@pytest.mark.parametrize("is_evicted", [False, True], ids=["present", "evicted"])
def test_existing_lease_works_over_maxmemory(server, restricted_client, mode, is_evicted):
    lock = ScriptRunner(restricted_client, "lock:")
    fence = lock.acquire_lock("lf1:a", mode)
    # Under volatile-ttl, the server evicts the lock again before each request.
    server.admin.config_set("maxmemory-policy", "volatile-ttl" if is_evicted else "noeviction")
    server.admin.config_set("maxmemory", 1)
    assert lock.renew_lease("lf1:a") == 1
    assert server.admin.exists(lock.lock_key) != is_evicted
    assert lock.acquire_lock("lf1:a", mode) == fence
    assert lock.acquire_lock("lf1:b") is None
    assert lock.release_lease("lf1:a") == 1
    assert lock.list_recorded_ids() == []
    with pytest.raises(ResponseError, match="maxmemory"):
        lock.acquire_lock("lf1:b", mode)


@parametrize_mode
def test_blocked_renewal_is_answered_over_maxmemory(server, restricted_client, mode):
    lock = ScriptRunner(restricted_client, "lock:")
    lock.acquire_lock("lf1:a", mode)
    assert lock.run_script(scripts.REVOKE_SCRIPT, "", lock.list_holders()[0][2]) == 1
    server.admin.config_set("maxmemory-policy", "noeviction")
    server.admin.config_set("maxmemory", 1)
    assert lock.renew_lease("lf1:a") == -1
    assert lock.list_recorded_ids() == ["lf1:a"]


@pytest.mark.parametrize("is_guarded", [False, True], ids=["unguarded", "guarded"])
def test_only_guarded_leases_survive_memory_pressure(server, restricted_client, is_guarded):
    holder_ids = {"x": ["lf1:a"], "r": ["lf1:a", "lf1:b"], "3": ["lf1:a", "lf1:b", "lf1:c"]}
    locks = {
        mode: ScriptRunner(restricted_client, "lock:", mode, is_guarded) for mode in holder_ids
    }
    for mode, lock in locks.items():
        assert all(lock.acquire_lock(holder_id, mode) for holder_id in holder_ids[mode])
    server.admin.config_set("maxmemory", server.admin.info("memory")["used_memory"] + 2_000_000)

    def write_cache_entries():
        """Write entries whose ttl makes the server prefer lock keys, and report their eviction."""
        for _ in range(20):
            server.admin.set(f"cache:{next(entry_indexes)}", bytes(20_000), px=2 * ONE_HOUR_MS)
        return not server.admin.exists(*(lock.lock_key for lock in locks.values()))

    entry_indexes = iter(range(10**9))
    for _ in range(5 if is_guarded else 1):
        wait_until(write_cache_entries)
        for mode, lock in locks.items():
            is_granted = bool(lock.acquire_lock("lf1:other", "x" if mode == "r" else mode))
            assert is_granted != is_guarded
            assert {lock.renew_lease(holder_id) for holder_id in holder_ids[mode]} == {is_guarded}
