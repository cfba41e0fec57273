"""The `list` and `show` commands, which print the holders and waiters of locks."""

import dataclasses
import math
import os
import sys

import typer

from lockframework import Holder, LockInfo
from lockframework.cli.lock_scan import ScanResult, find_locks
from lockframework.cli.options import JsonFlag, NameArgument, PatternArgument, create_container
from lockframework.cli.output import (
    format_duration,
    print_columns,
    print_error,
    print_json,
    print_line,
)

SUMMARY_COLUMNS = ("NAME", "KIND", "HOLDER", "AGE", "LEFT", "WAITING")


def list_locks(
    context: typer.Context, pattern: PatternArgument = "*", as_json: JsonFlag = False
) -> None:
    """List the locks that are held."""
    container = create_container(context)
    result = find_locks(container, pattern)
    if as_json:
        print_scan_as_json(result)
    elif result.locks:
        print_columns(SUMMARY_COLUMNS, map(format_summary_row, result.locks))
    elif not result.failures:
        prefix = container.settings().lock.prefix
        print_line(f"No lock matches {pattern!r} under the prefix {prefix!r}.")
    exit_if_incomplete(result)


def show_lock(context: typer.Context, name: NameArgument, as_json: JsonFlag = False) -> None:
    """Show one lock's holders and queue."""
    container = create_container(context)
    lock = container.locks().inspect(name)
    if as_json:
        print_json(lock)
        return
    print_lock_details(lock)
    prefix = container.settings().lock.prefix
    if lock.kind == "free" and name.startswith(prefix):
        print_line(f"Names are written without the prefix {prefix!r}.")


def print_scan_as_json(result: ScanResult) -> None:
    """Print one array: the locks, and then each failure, which also has the keys of a lock."""
    lock_fields = {"name": None, "kind": "unavailable", "limit": None, "holders": (), "queue": ()}
    failures = [lock_fields | dataclasses.asdict(failure) for failure in result.failures]
    print_json([*result.locks, *failures])


def exit_if_incomplete(result: ScanResult) -> None:
    """If `result` has failures, print them to standard error and exit with status 69."""
    for failure in result.failures:
        print_error(f"Incomplete: {failure}")
    if result.failures:
        sys.exit(os.EX_UNAVAILABLE)


def format_summary_row(lock: LockInfo) -> tuple[str, ...]:
    """Return the cells of `SUMMARY_COLUMNS`.

    HOLDER and AGE describe the oldest holder, and LEFT describes the holder that expires last.
    """
    holder_text = age_text = time_left_text = "-"
    if lock.holders:
        oldest_holder, *other_holders = lock.holders
        holder_text = f"{oldest_holder.host}:{oldest_holder.pid}" if oldest_holder.pid else "-"
        holder_text += f" +{len(other_holders)}" if other_holders else ""
        age_text = _format_age(oldest_holder)
        last_to_expire = max(lock.holders, key=lambda holder: holder.time_left or math.inf)
        time_left_text = _format_time_left(last_to_expire)
    waiters_text = "-" if lock.kind == "unknown" else str(len(lock.queue))
    return lock.name, _format_kind(lock), holder_text, age_text, time_left_text, waiters_text


def print_lock_details(lock: LockInfo) -> None:
    """Print a title line, a table of the holders and a table of the waiters."""
    note = ", held by another kind of client" if lock.kind == "foreign" else ""
    print_line(f"Lock {lock.name!r}: {_format_kind(lock)}{note}")
    if lock.holders:
        print_line()
        holder_rows = map(_format_holder_row, lock.holders)
        print_columns(("HOLDER", "PID", "AGE", "LEFT", "FENCE"), holder_rows)
    if lock.queue:
        print_line()
        waiter_rows = (
            (waiter.host, str(waiter.pid), waiter.kind, format_duration(waiter.waited))
            for waiter in lock.queue
        )
        print_columns(("WAITER", "PID", "WANTS", "WAITED"), waiter_rows)


def _format_holder_row(holder: Holder) -> tuple[str, ...]:
    return (
        holder.host or "-",
        str(holder.pid or "-"),
        _format_age(holder),
        _format_time_left(holder),
        str(holder.fence or "-"),
    )


def _format_kind(lock: LockInfo) -> str:
    return f"{lock.kind} {len(lock.holders)}/{lock.limit}" if lock.limit else lock.kind


def _format_age(holder: Holder) -> str:
    return "-" if holder.age is None else format_duration(holder.age)


def _format_time_left(holder: Holder) -> str:
    return "forever" if holder.time_left is None else format_duration(holder.time_left)
