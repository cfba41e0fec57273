"""`@locked` on a coroutine. Of three concurrent requests per order, only one charges the order.

Run: lockframework sandbox -- python samples/payments.py
"""

import asyncio
from dataclasses import dataclass

from dependency_injector.wiring import Provide, inject

from lockframework import AsyncRedisTemplate, LockContainer, current_lease, locked


@dataclass
class Order:
    id: int
    cents: int


@locked("order:{order.id}", wait=10)
@inject
async def pay_order(
    order: Order, store: AsyncRedisTemplate = Provide[LockContainer.async_redis_template]
) -> None:
    if await store.has_key(f"paid:{order.id}"):
        print(f"order {order.id}: already paid")
        return
    current_lease().check()  # Raises LockLost before the irreversible step if the lease is lost.
    await asyncio.sleep(0.05)  # Simulates a call to the payment provider.
    await store.set(f"paid:{order.id}", order.cents)
    print(f"order {order.id}: charged {order.cents} cents")


async def main() -> None:
    orders = [Order(1, 2500), Order(2, 990)]
    await asyncio.gather(*(pay_order(order) for order in orders * 3))


if __name__ == "__main__":
    container = LockContainer.from_file()
    container.wire(modules=[__name__])
    asyncio.run(main())
    container.shutdown_resources()
