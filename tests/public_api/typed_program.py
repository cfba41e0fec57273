"""An application that uses the public API. `test_typing.py` type-checks it; nothing runs it.

Each `type: ignore` marks a mistake that both checkers must report, or the comment is an error.
"""

from dataclasses import dataclass
from typing import assert_type

import redis.asyncio
from dependency_injector.wiring import Provide, inject
from redis import Redis, RedisCluster

from lockframework import (
    AsyncLease,
    Lease,
    LockContainer,
    LockError,
    LockInfo,
    LockService,
    Settings,
    current_lease,
    locked,
)
from lockframework.events import LockEvent
from lockframework.template import Transaction


@dataclass
class Order:
    id: int


def log_event(event: LockEvent) -> None:
    print(event.name, event.kind)


container = LockContainer(settings=Settings(redis={"host": "example"}, lock={"ttl": "5s"}))
assert_type(container, LockContainer)
assert_type(LockContainer.from_file("application.yml"), LockContainer)
assert_type(container.settings(), Settings)
assert_type(container.redis(), Redis | RedisCluster)
assert_type(container.async_redis(), redis.asyncio.Redis | redis.asyncio.RedisCluster)
container.redis().get("key")
container.listeners.add_args(log_event)


@inject
def use_locks(locks: LockService = Provide[LockContainer.locks]) -> None:
    with locks.lock("a", wait=1, ttl=5) as lease:
        assert_type(lease, Lease)
    with locks.lock_all(["a", "b"], shared=True) as leases:
        assert_type(leases, dict[str, Lease])
    assert_type(locks.try_acquire("a", limit=3), Lease | None)
    assert_type(locks.inspect("a"), LockInfo)
    locks.lock("a", timeout=1)  # type: ignore[call-arg]
    locks.lock("a", ttl="5s")  # type: ignore[arg-type]
    try:
        locks.acquire("a")
    except LockError as error:
        assert_type(error.name, str | None)


async def use_async_locks() -> None:
    async with container.async_locks().semaphore("a", 3) as lease:
        assert_type(lease, AsyncLease)
    async with container.async_locks().lock_all(["a"]) as leases:
        assert_type(leases, dict[str, AsyncLease])
    assert_type(await container.async_locks().acquire("a"), AsyncLease)
    with container.async_locks().lock("a"):  # type: ignore[attr-defined]
        pass


@locked("order:{order.id}", wait=1)
def pay_order(order: Order) -> int:
    assert_type(current_lease(), Lease | AsyncLease)
    current_lease().check()
    return current_lease().fence


@locked("job", on_busy="skip")
async def run_job(count: int) -> str:
    return str(count)


@locked("job", on_busy="skip", hold_at_least=3)
def run_sync_job(count: int) -> str:
    current_lease().renew(60)
    return str(count)


assert_type(run_sync_job(1), str | None)
run_sync_job("1")  # type: ignore[arg-type]


def read_count(transaction: Transaction) -> int:
    return transaction.get("count", as_type=int) or 0


def use_template() -> None:
    template = container.redis_template()
    assert_type(pay_order(Order(7)), int)
    assert_type(template.get("key"), object)
    assert_type(template.get("key", as_type=int), int | None)
    assert_type(template.get("key", as_type=list[Order]), list[Order] | None)
    assert_type(template.multi_get(["key"], as_type=Order), list[Order | None])
    assert_type(template.increment("key"), int)
    assert_type(template.transaction(["count"], read_count), int)


async def use_async_template() -> None:
    async def read_count_async(transaction: Transaction) -> int:
        return read_count(transaction)

    template = container.async_redis_template()
    assert_type(await run_job(1), str | None)
    assert_type(await template.get("key", as_type=int), int | None)
    assert_type(await template.transaction(["count"], read_count), int)
    assert_type(await template.transaction(["count"], read_count_async), int)
