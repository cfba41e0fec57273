"""A flash sale on two uvicorn workers. Try it at http://127.0.0.1:8000/docs.

Run: lockframework sandbox -- python samples/fastapi_shop.py
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse

from lockframework import AsyncLease, Lease, LockContainer, LockError, LockTimeout, locked

container = LockContainer.from_file()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    container.init_resources()
    container.wire(modules=[__name__])
    yield
    container.shutdown_resources()


app = FastAPI(lifespan=lifespan)
Quantity = Annotated[int, Query(gt=0)]


@app.exception_handler(LockError)
async def handle_lock_error(request: Request, error: LockError) -> JSONResponse:
    # Do not send str(error) to the client, because it contains host names.
    if isinstance(error, LockTimeout):
        return JSONResponse({"detail": "Busy, try again"}, status_code=409)
    return JSONResponse({"detail": "Unavailable"}, status_code=503)


@app.get("/ready")
async def check_readiness() -> None:
    if not await container.async_locks().health():
        raise HTTPException(503)


@app.put("/stock/{sku}")
@locked("sku:{sku}", wait=1)
def set_stock(sku: str, quantity: Quantity) -> None:
    container.redis_template().set(f"stock:{sku}", quantity)


@app.post("/buy/{sku}")
@locked("sku:{sku}", wait=1)  # Must be below the route decorator.
async def buy_item(sku: str, quantity: Quantity = 1) -> dict[str, int]:
    """Sell `quantity` units of `sku`, or respond with 410 if the stock is insufficient."""
    store = container.async_redis_template()
    remaining_stock = (await store.get(f"stock:{sku}", as_type=int) or 0) - quantity
    if remaining_stock < 0:
        raise HTTPException(410, "Sold out")
    await asyncio.sleep(0.005)  # Simulates a call to the payment provider.
    await store.set(f"stock:{sku}", remaining_stock)
    return {"left": remaining_stock}


async def lock_cart(cart: int) -> AsyncIterator[AsyncLease]:
    async with container.async_locks().lock(f"cart:{cart}", wait=1) as lease:
        yield lease


def lock_cart_without_waiting(cart: int) -> Iterator[Lease]:
    # Waiters here would exhaust the thread pool, which the holder needs to run its route.
    with container.locks().lock(f"cart:{cart}", wait=0) as lease:
        yield lease


# With scope="function", the lock is released before the response is sent, so LockLost can still
# produce an error response.
@app.post("/carts/{cart}/items")
async def add_item(
    cart: int, sku: str, lease: Annotated[AsyncLease, Depends(lock_cart, scope="function")]
) -> list[str]:
    store = container.async_redis_template()
    items = await store.get(f"cart:{cart}", as_type=list[str], fence=lease.fence) or []
    if sku in items:
        raise HTTPException(400, "One per customer")
    await store.set(f"cart:{cart}", [*items, sku], fence=lease.fence)
    return [*items, sku]


@app.post("/carts/{cart}/checkout")
def check_out_cart(
    cart: int, lease: Annotated[Lease, Depends(lock_cart_without_waiting, scope="function")]
) -> list[str]:
    store = container.redis_template()
    if not (items := store.get(f"cart:{cart}", as_type=list[str], fence=lease.fence)):
        raise HTTPException(400, "The cart is empty")
    store.set(f"cart:{cart}", [], fence=lease.fence)
    return items


if __name__ == "__main__":
    uvicorn.run("fastapi_shop:app", port=int(os.environ.get("PORT", 8000)), workers=2)
