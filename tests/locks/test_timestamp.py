"""`TimestampLockService`, alone and together with `LockService` and the Java lock algorithms."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
import redis

from lockframework.errors import LockLost, LockTimeout, LockUnavailable
from lockframework.locks.timestamp import TimestampLockService
from lockframework.util import clock
from tests.support import wait_until

EXPIRED_TIMESTAMP = "1600000000000"


@pytest.fixture
def create_service(create_container, prefix):
    return lambda redis: TimestampLockService(create_container(redis).redis(), prefix)


@pytest.fixture
def locks(create_service, topology):
    return create_service(topology.redis | {"pool": {"max_active": 1}})


@pytest.fixture
def proxied_locks(create_service, standalone, proxy):
    return create_service(standalone.redis | {"port": proxy.port})


@pytest.fixture
def key(prefix):
    return f"{prefix}job"


@pytest.fixture
def raw_client(topology):
    with topology.create_client() as client:
        yield client


def get_time_ms():
    return time.time_ns() // 1_000_000


def acquire_java_timestamp_lock(client, key):
    """Send the commands of the Java timestamp algorithm in order. Java releases with DEL."""
    value = get_time_ms() + 20_000 + 1
    if client.setnx(key, value):
        return True
    with client.pipeline(transaction=True) as transaction:
        transaction.watch(key)
        current_value = transaction.get(key)
        if (
            current_value is None
            or not current_value.isdigit()
            or int(current_value) >= get_time_ms()
        ):
            return False
        transaction.multi()
        try:
            return transaction.getset(key, value).execute() == [current_value]
        except redis.WatchError:
            return False


def acquire_java_identifier_lock(client, key):
    """Send the commands of the Java algorithm that stores a UUID and then sets a TTL."""
    if client.setnx(key, f'"{uuid.uuid4()}"'):
        return client.expire(key, 20)
    if client.ttl(key) == -1:
        client.expire(key, 20)
    return False


def test_timestamp_lock_stores_expiry_without_ttl_and_releases_only_matching_value(
    locks, raw_client, key
):
    start_ms = get_time_ms()
    value = locks.lock("job")
    assert start_ms + 20_000 <= int(value) <= get_time_ms() + 20_000
    assert (raw_client.get(key).decode(), raw_client.ttl(key)) == (value, -1)
    assert locks.lock("job", timedelta(minutes=1)) is None
    assert locks.release_lock("job", str(int(value) + 1)) is False
    assert locks.release_lock("job", value) is True
    assert locks.release_lock("job", value) is False
    assert not raw_client.exists(key)


def test_timestamp_lock_accepts_names_with_special_characters(locks, raw_client, prefix):
    for name in "}", "a{b", "{}", "{t}", "* ?[", "锁\r\n\0":
        raw_client.set(prefix + name, EXPIRED_TIMESTAMP)
        assert locks.release_lock(name, locks.lock(name)) is True


@pytest.mark.parametrize("stored", [EXPIRED_TIMESTAMP, f'"{EXPIRED_TIMESTAMP}"'])
def test_expired_timestamp_lock_can_be_acquired_but_not_released(locks, raw_client, key, stored):
    raw_client.set(key, stored)
    assert locks.release_lock("job", EXPIRED_TIMESTAMP) is False
    assert raw_client.get(key).decode() == stored
    assert locks.lock("job") == raw_client.get(key).decode()


@pytest.mark.parametrize(
    "command",
    [
        ("SET", "1"),
        ("SET", ""),
        ("SET", EXPIRED_TIMESTAMP[:10]),
        ("SET", EXPIRED_TIMESTAMP + "\n"),
        ("SET", b"\xac\xed"),
        ("SET", EXPIRED_TIMESTAMP, "EX", 300),
        ("HSET", "owner", 1),
    ],
)
def test_foreign_lock_value_is_neither_acquired_nor_released(
    create_service, standalone, key, command
):
    locks, raw_client = create_service(standalone.redis), standalone.create_client()
    raw_client.execute_command(command[0], key, *command[1:])
    original_dump = raw_client.dump(key)
    assert locks.lock("job") is None
    assert locks.release_lock("job", "1") is False
    assert raw_client.dump(key) == original_dump


def test_timestamp_lock_uses_clock_of_primary_that_stores_key(locks, topology, key, monkeypatch):
    def count_time_commands():
        return {
            node: node.admin.info("commandstats").get("cmdstat_time", {}).get("calls", 0)
            for node in topology.servers
        }

    real_time_ms, initial_counts = get_time_ms(), count_time_commands()
    monkeypatch.setattr(time, "time", lambda: 0.0)
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    assert int(locks.lock("job")) >= real_time_ms + 20_000
    queried_nodes = [
        node for node, count in count_time_commands().items() if count > initial_counts[node]
    ]
    assert queried_nodes == [topology.get_primary(key)]


def test_timestamp_lock_needs_no_script_permission(create_service, standalone, prefix, key):
    username, raw_client = uuid.uuid4().hex, standalone.create_client()
    commands = "time setnx watch unwatch get pttl multi exec getset del"
    raw_client.acl_setuser(
        username,
        enabled=True,
        passwords=["+secret"],
        keys=[f"{prefix}*"],
        commands=[f"+{command}" for command in commands.split()],
    )
    raw_client.set(key, EXPIRED_TIMESTAMP)
    locks = create_service(standalone.redis | {"username": username, "password": "secret"})
    with locks.hold("job"):
        assert locks.lock("job") is None
    assert not raw_client.exists(key)


def run_with_interleaving(proxy, command, function, interleaved_action):
    """Return the result of `function`, running `interleaved_action` before Redis gets `command`."""
    interceptor = proxy.buffer_next_request(command)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(function)
        assert interceptor.triggered.wait(10)
        interleaved_action()
        interceptor.deliver_request()
    return future.result()


@pytest.mark.parametrize("command", [b"WATCH", b"PTTL", b"MULTI"])
def test_acquire_succeeds_when_expired_key_is_deleted_concurrently(
    proxied_locks, proxy, standalone, key, command
):
    raw_client = standalone.create_client()
    raw_client.set(key, EXPIRED_TIMESTAMP)
    value = run_with_interleaving(
        proxy, command, lambda: proxied_locks.lock("job"), lambda: raw_client.delete(key)
    )
    assert value == raw_client.get(key).decode()


def test_takeover_fails_when_other_client_takes_over_first(proxied_locks, proxy, standalone, key):
    raw_client, other_value = standalone.create_client(), get_time_ms() + 300_000
    raw_client.set(key, EXPIRED_TIMESTAMP)
    value = run_with_interleaving(
        proxy,
        b"MULTI",
        lambda: proxied_locks.lock("job"),
        lambda: raw_client.getset(key, other_value),
    )
    assert (value, int(raw_client.get(key))) == (None, other_value)


@pytest.mark.parametrize(("command", "expected_result"), [("SET", False), ("EXPIRE", True)])
def test_release_rereads_value_after_watch_conflict(
    proxied_locks, proxy, standalone, key, command, expected_result
):
    raw_client, value = standalone.create_client(), proxied_locks.lock("job")
    result = run_with_interleaving(
        proxy,
        b"MULTI",
        lambda: proxied_locks.release_lock("job", value),
        lambda: raw_client.execute_command(command, key, 300),
    )
    assert (result, raw_client.get(key)) == (expected_result, None if expected_result else b"300")


def test_exactly_one_concurrent_takeover_of_expired_lock_succeeds(
    create_service, topology, raw_client, key
):
    locks, barrier = create_service(topology.redis), Barrier(6)

    def attempt_takeover(index):
        barrier.wait()
        return locks.lock("job") if index % 2 else acquire_java_timestamp_lock(raw_client, key)

    with ThreadPoolExecutor(6) as executor:
        for _ in range(20):
            raw_client.set(key, EXPIRED_TIMESTAMP)
            assert sum(map(bool, executor.map(attempt_takeover, range(6)))) == 1


def test_timestamp_lease_and_java_locks_exclude_each_other(
    create_service, create_container, topology, raw_client, key
):
    locks, lease_locks = create_service(topology.redis), create_container(topology.redis).locks()
    counter_key = f"{key}:count"

    def increment_counter():
        raw_client.set(counter_key, int(raw_client.get(counter_key) or 0) + 1)

    def increment_with_timestamp_lock():
        value = wait_until(lambda: locks.lock("job"))
        increment_counter()
        assert locks.release_lock("job", value)

    def increment_with_lease():
        with lease_locks.lock("job"):
            increment_counter()

    def increment_with_java_lock(acquire_lock):
        wait_until(lambda: acquire_lock(raw_client, key))
        increment_counter()
        raw_client.delete(key)

    workers = [increment_with_timestamp_lock, increment_with_timestamp_lock, increment_with_lease]
    workers += [
        lambda: increment_with_java_lock(acquire_java_timestamp_lock),
        lambda: increment_with_java_lock(acquire_java_identifier_lock),
    ]
    with ThreadPoolExecutor(5) as executor:
        list(executor.map(lambda worker: [worker() for _ in range(20)], workers))
    assert raw_client.get(counter_key) == b"100"


def test_release_follows_slot_migration(create_service, cluster, key):
    locks, source, futures = create_service(cluster.redis), cluster.get_primary(key), []
    value = locks.lock("job")

    def count_ask_redirects():
        return source.admin.info("errorstats").get("errorstat_ASK", {"count": 0})["count"]

    def start_release():
        initial_count = count_ask_redirects()
        futures.append(executor.submit(locks.release_lock, "job", value))
        wait_until(lambda: count_ask_redirects() > initial_count + 2)

    with ThreadPoolExecutor(1) as executor:
        cluster.migrate_slot(key, on_keys_moved=start_release)
    assert futures[0].result() is True


def test_hold_acquires_lock_for_block_and_raises_lock_timeout_if_busy(locks, raw_client, key):
    with locks.hold("job") as value:
        assert raw_client.get(key).decode() == value
        with pytest.raises(LockTimeout, match="'job'"), locks.hold("job"):
            pytest.fail("the block ran without the lock")
    assert not raw_client.exists(key)


def test_hold_raises_lock_lost_when_lock_expires_during_block(create_service, standalone):
    with (
        pytest.raises(LockLost, match="'job'"),
        create_service(standalone.redis).hold("job", 1) as expiry_ms,
    ):
        wait_until(lambda: get_time_ms() > int(expiry_ms))


def test_hold_raises_lock_lost_when_lock_is_overwritten_during_block(locks, raw_client, key):
    with pytest.raises(LockLost), locks.hold("job"):
        raw_client.set(key, "other-owner")
    assert raw_client.get(key) == b"other-owner"


@pytest.mark.parametrize("is_lost", [False, True])
def test_hold_propagates_block_exception_with_note_if_lock_was_lost(
    create_service, standalone, key, is_lost
):
    raw_client = standalone.create_client()
    with pytest.raises(KeyError) as exc_info, create_service(standalone.redis).hold("job"):
        if is_lost:
            raw_client.delete(key)
        raise KeyError
    assert hasattr(exc_info.value, "__notes__") == is_lost
    assert not raw_client.exists(key)


def test_redis_failure_raises_lock_unavailable(proxied_locks, proxy):
    value = proxied_locks.lock("job")
    proxy.drop_next_reply(b"EXEC", close=True)
    with pytest.raises(LockUnavailable):
        proxied_locks.release_lock("job", value)
    proxy.refuse_connections()
    with pytest.raises(LockUnavailable, match="'job'") as exc_info:
        proxied_locks.lock("job")
    assert isinstance(exc_info.value.__cause__, redis.ConnectionError)


def test_failed_release_raises_only_if_block_ended_after_expiry(
    proxied_locks, proxy, caplog, monkeypatch
):
    with proxied_locks.hold("job"):
        proxy.refuse_connections()
    assert "left to expire" in caplog.text
    proxy.accept_connections()
    with pytest.raises(LockLost), proxied_locks.hold("expired"):
        proxy.refuse_connections()
        time_after_expiry = clock.get_time() + 20
        monkeypatch.setattr(clock, "get_time", lambda: time_after_expiry)


def test_acquire_raises_lock_unavailable_when_reply_arrives_after_expiry(proxied_locks, proxy):
    def wait_one_second():
        end_ms = get_time_ms() + 1000
        wait_until(lambda: get_time_ms() > end_ms)

    with pytest.raises(LockUnavailable, match="ran out"):
        run_with_interleaving(
            proxy, b"SETNX", lambda: proxied_locks.lock("job", 1), wait_one_second
        )


def test_invalid_arguments_raise_and_create_no_key(create_service, standalone, prefix):
    locks = create_service(standalone.redis)
    for name, expire_seconds in (
        ("job", 0.999),
        ("job", float("inf")),
        ("", 20),
        ("__lf1:fence", 20),
    ):
        with pytest.raises(ValueError):
            locks.lock(name, expire_seconds)
    with pytest.raises(TypeError):
        locks.lock("job", "20")
    with pytest.raises(TypeError, match="not NoneType"):
        locks.release_lock("job", None)
    assert standalone.create_client().keys(f"{prefix}*") == []
