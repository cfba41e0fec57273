"""The `demo` command: several processes sell tickets, first without the lock and then with it."""

import multiprocessing
import signal
import time
from contextlib import nullcontext
from functools import partial
from multiprocessing.pool import Pool
from typing import NamedTuple

from redis import Redis
from rich import box
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column, Table

from lockframework import LockContainer, Settings
from lockframework.cli.errors import CommandError
from lockframework.cli.output import console
from lockframework.embedded_server import EmbeddedServer

SELLER_COUNT = 4
INITIAL_STOCK = 200
PAYMENT_DELAY = 0.004  # Seconds between the read and the write of the stock.


class SaleResult(NamedTuple):
    """The number of tickets that each process sold in one sale."""

    title: str
    sold_counts: list[int]


def run_demo() -> None:
    """Simulate a flash sale, without the lock and then with it."""
    console.print(
        f"Flash sale: {SELLER_COUNT} processes sell {INITIAL_STOCK} tickets, on a private Redis."
    )
    console.print("Each reads the stock, takes a payment, and writes the stock back.\n")
    count_column = TextColumn("{task.completed} sold of {task.total}")
    progress = Progress("{task.description}", BarColumn(), count_column, console=console)
    with EmbeddedServer() as server, _create_seller_pool() as pool, progress:
        unlocked_sale = _run_sale("Without the lock", server, pool, progress, use_lock=False)
        locked_sale = _run_sale("With the lock", server, pool, progress, use_lock=True)
    console.print(_build_result_table(unlocked_sale, locked_sale))
    if sum(locked_sale.sold_counts) != INITIAL_STOCK:
        raise CommandError(f"The sale with the lock should have sold exactly {INITIAL_STOCK}")
    console.print('The only difference:  with locks.lock("tickets"): ...')


def sell_tickets(settings: Settings, use_lock: bool) -> int:
    """Sell tickets until the stock is 0, and return the number that this process sold."""
    container = LockContainer(settings=settings)
    client, locks = container.redis(), container.locks()
    client.incr("ready")
    while int(client.get("ready") or 0) < SELLER_COUNT:
        time.sleep(0.005)
    sold_count = 0
    while True:
        with locks.lock("tickets") if use_lock else nullcontext():
            if not (stock := int(client.get("stock") or 0)):
                break
            time.sleep(PAYMENT_DELAY)
            client.set("stock", stock - 1)
        client.incr("sold")
        sold_count += 1
    container.shutdown_resources()
    return sold_count


def _create_seller_pool() -> Pool:
    # Forking is safe, because no thread has started yet. Spawned processes would spend seconds on
    # their imports.
    return multiprocessing.get_context("fork").Pool(SELLER_COUNT, _configure_worker_signals)


def _configure_worker_signals() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The pool stops its workers with SIGTERM.


def _run_sale(
    title: str, server: EmbeddedServer, pool: Pool, progress: Progress, *, use_lock: bool
) -> SaleResult:
    task_id = progress.add_task(title, total=INITIAL_STOCK)
    with Redis.from_url(server.url) as client:
        client.mset({"stock": INITIAL_STOCK, "sold": 0, "ready": 0})
        run_seller = partial(sell_tickets, Settings(redis=server.settings))
        async_result = pool.map_async(run_seller, [use_lock] * SELLER_COUNT, chunksize=1)
        while not async_result.ready():
            async_result.wait(0.05)
            progress.update(task_id, completed=int(client.get("sold") or 0))
    sold_counts = async_result.get()
    progress.update(task_id, completed=sum(sold_counts))
    return SaleResult(title, sold_counts)


def _build_result_table(*sales: SaleResult) -> Table:
    count_columns = (Column(title, justify="right") for title in ("Stock", "Sold", "Oversold"))
    table = Table("", *count_columns, "Sold by each process", box=box.SIMPLE_HEAD)
    for title, sold_counts in sales:
        total_sold = sum(sold_counts)
        oversold_count = total_sold - INITIAL_STOCK
        cells = INITIAL_STOCK, total_sold, oversold_count, " + ".join(map(str, sold_counts))
        table.add_row(title, *map(str, cells), style="red" if oversold_count else "green")
    return table
