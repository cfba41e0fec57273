"""Interoperability of `LockService` with clients that use the classic Java lock algorithms."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lockframework import LockTimeout
from tests.support import wait_until


@pytest.fixture
def locks(container):
    return container.locks()


@pytest.fixture
def redis(standalone):
    return standalone.create_client()


@pytest.fixture
def lock_key(prefix):
    return f"{prefix}stock"


@contextmanager
def hold_identifier_lock(redis, lock_key, quote):
    identifier = f"{quote}{uuid.uuid4()}{quote}".encode()
    while not redis.setnx(lock_key, identifier):
        if redis.ttl(lock_key) == -1:
            redis.expire(lock_key, 10)
        time.sleep(0.01)
    redis.expire(lock_key, 10)
    yield

    def delete_if_owner(transaction):
        assert transaction.get(lock_key) == identifier
        transaction.multi()
        transaction.delete(lock_key)

    # redis-py retries the transaction if another client's late EXPIRE invalidates the WATCH.
    redis.transaction(delete_if_owner, lock_key)


@contextmanager
def hold_timestamp_lock(container):
    locks = container.timestamp_locks()
    value = wait_until(lambda: locks.lock("stock"), timeout=60)
    yield
    assert locks.release_lock("stock", value)


def test_foreign_and_native_clients_exclude_each_other(container, locks, redis, lock_key):
    stock = [6 * 15]

    def sell_items(lock_factory):
        for _ in range(15):
            with lock_factory():
                remaining_count = stock[0]
                time.sleep(0.001)
                stock[0] = remaining_count - 1

    lock_factories = [
        lambda: hold_identifier_lock(redis, lock_key, ""),
        lambda: hold_identifier_lock(redis, lock_key, '"'),
        lambda: hold_timestamp_lock(container),
        lambda: locks.lock("stock"),
        lambda: locks.lock("stock"),
        lambda: locks.semaphore("stock", 1),
    ]
    with ThreadPoolExecutor(len(lock_factories)) as pool:
        list(pool.map(sell_items, lock_factories))
    assert stock == [0]


@pytest.mark.parametrize("options", [{}, {"shared": True}, {"limit": 2}])
def test_every_lock_kind_blocks_setnx(locks, redis, lock_key, options):
    with locks.acquire("stock", **options):
        assert not redis.setnx(lock_key, "java")
        assert redis.pttl(lock_key) > 0
    assert redis.setnx(lock_key, "java")


@pytest.mark.parametrize("quote", ["", '"'])
def test_foreign_identifier_without_ttl_is_given_ttl(locks, redis, lock_key, quote):
    redis.set(lock_key, identifier := f"{quote}{uuid.uuid4()}{quote}")
    assert locks.try_acquire("stock", ttl=1) is None
    assert redis.get(lock_key).decode() == identifier
    assert 0 < redis.pttl(lock_key) <= 1000
    locks.acquire("stock", wait=10).release()


@pytest.mark.parametrize("quote", ["", '"'])
def test_foreign_timestamp_is_taken_over_one_second_after_expiry(locks, redis, lock_key, quote):
    expires_at_ms = int(time.time() * 1000) - 500
    redis.set(lock_key, f"{quote}{expires_at_ms}{quote}")
    with locks.lock("stock", wait=10) as lease:
        assert lease.fence / 1000 > expires_at_ms + 1000


@pytest.mark.parametrize("value", ["in use", "100000000000", "10000000000000", None])
def test_unrecognized_key_is_unchanged_until_force_release_now(locks, redis, lock_key, value):
    if value:
        redis.set(lock_key, value)
    else:
        redis.hset(lock_key, "redisson", 1)
    original_dump = redis.dump(lock_key)
    with pytest.raises(LockTimeout, match="foreign client, and its key has no expiry"):
        locks.acquire("stock", wait=0.1)
    assert not locks.force_release("stock")
    assert (redis.dump(lock_key), redis.ttl(lock_key)) == (original_dump, -1)
    assert locks.inspect("stock").kind == "foreign"
    assert locks.force_release("stock", now=True)
    assert not redis.exists(lock_key)


def test_foreign_timestamp_with_ttl_is_not_taken_over(locks, redis, lock_key):
    redis.set(lock_key, "1000000000000", ex=60)
    assert locks.try_acquire("stock") is None


def test_force_release_of_previous_foreign_hash_does_not_delete_new_hash(locks, redis, lock_key):
    redis.hset(lock_key, "first", 1)
    previous_holders = locks.inspect("stock").holders
    redis.pipeline().delete(lock_key).hset(lock_key, "second", 1).execute()
    assert not locks.force_release("stock", now=True, holders=previous_holders)
