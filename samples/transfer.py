"""Concurrent opposing transfers: `lock_all` cannot deadlock, and fences protect the rows.

Run: lockframework sandbox -- python samples/transfer.py
"""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from tempfile import NamedTemporaryFile

from lockframework import Lease, LockContainer, LockService, StaleFence


def transfer_funds(
    locks: LockService, database_path: str, source: str, target: str, amount: int
) -> None:
    with (
        locks.lock_all([source, target], wait=30) as leases,
        closing(sqlite3.connect(database_path, timeout=30)) as connection,
    ):
        with connection:
            balances = {
                account: add_to_balance(connection, lease, 0) for account, lease in leases.items()
            }
        approve_transfer(balances[source], amount)
        with connection:  # Updates both rows atomically, and commits before the locks are released.
            add_to_balance(connection, leases[source], -amount)
            add_to_balance(connection, leases[target], amount)


def approve_transfer(balance: int, amount: int) -> None:
    """Simulate validation that is too slow to run inside a database transaction."""
    if not 0 < amount <= balance:
        raise ValueError(f"cannot withdraw {amount} from a balance of {balance}")


def add_to_balance(connection: sqlite3.Connection, lease: Lease, amount: int) -> int:
    """Add `amount` to the account that `lease` locks, and return the new balance.

    An `amount` of 0 reads the balance and stores the fence, which rejects all earlier holders.
    """
    row = connection.execute(
        "UPDATE accounts SET balance = balance + :amount, fence = :fence"
        " WHERE name = :name AND fence <= :fence RETURNING balance",
        {"name": lease.name, "fence": lease.fence, "amount": amount},
    ).fetchone()
    if row is None:
        raise StaleFence(f"{lease.name} has a fence above {lease.fence}, or does not exist")
    return row[0]


def create_accounts(database_path: str, balances: dict[str, int]) -> None:
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.execute("CREATE TABLE accounts (name PRIMARY KEY, balance, fence)")
        connection.executemany("INSERT INTO accounts VALUES (?, ?, 0)", balances.items())


if __name__ == "__main__":
    container = LockContainer.from_file()
    with NamedTemporaryFile() as database_file:
        create_accounts(database_file.name, {"account:1": 100, "account:2": 100})
        transfers = [("account:1", "account:2", 7), ("account:2", "account:1", 2)] * 10
        with ThreadPoolExecutor(8) as executor:
            list(
                executor.map(
                    lambda args: transfer_funds(container.locks(), database_file.name, *args),
                    transfers,
                )
            )
        with closing(sqlite3.connect(database_file.name)) as connection:
            print(dict(connection.execute("SELECT name, balance FROM accounts")))
    container.shutdown_resources()
