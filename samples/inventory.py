"""A class with an injected lock service. Twelve threads try to reserve five lamps.

Run: lockframework sandbox -- python samples/inventory.py
"""

from concurrent.futures import ThreadPoolExecutor

from dependency_injector.wiring import Provide, inject

from lockframework import LockContainer, LockService, RedisTemplate


class Inventory:
    @inject
    def __init__(
        self,
        locks: LockService = Provide[LockContainer.locks],
        store: RedisTemplate = Provide[LockContainer.redis_template],
    ) -> None:
        self._locks = locks
        self._store = store

    def adjust_stock(self, sku: str, delta: int) -> bool:
        """Add `delta` to the stock of `sku`. Return False if the stock would become negative."""
        with self._locks.lock(f"sku:{sku}", wait=10) as lease:
            # The read and the write both pass the fence, so a holder whose lease has expired
            # cannot overwrite the update of a later holder.
            stock = (self._store.get(f"stock:{sku}", as_type=int, fence=lease.fence) or 0) + delta
            if stock < 0:
                return False
            self._store.set(f"stock:{sku}", stock, fence=lease.fence)
            return True


if __name__ == "__main__":
    container = LockContainer.from_file()
    container.wire(modules=[__name__])

    inventory = Inventory()
    inventory.adjust_stock("lamp", 5)
    with ThreadPoolExecutor(12) as executor:
        results = list(executor.map(inventory.adjust_stock, ["lamp"] * 12, [-1] * 12))
    print(f"{results.count(True)} reserved, {results.count(False)} refused")

    container.shutdown_resources()
