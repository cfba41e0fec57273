"""The `top` command, which shows a live table of locks in descending order of contention."""

import math
import time
from typing import Annotated

import typer
from rich.console import Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from lockframework import LockInfo
from lockframework.cli.errors import EXPECTED_ERRORS, describe_error
from lockframework.cli.listing import (
    SUMMARY_COLUMNS,
    exit_if_incomplete,
    format_summary_row,
    print_scan_as_json,
)
from lockframework.cli.lock_scan import ScanResult, find_locks
from lockframework.cli.options import (
    JsonFlag,
    PatternArgument,
    create_container,
    create_duration_option,
)
from lockframework.cli.output import console, format_duration, print_columns
from lockframework.config.error_messages import escape_unprintable
from lockframework.config.value_types import Ttl

_COLUMNS = (*SUMMARY_COLUMNS, "LONGEST")


def watch_locks(
    context: typer.Context,
    pattern: PatternArgument = "*",
    interval: Annotated[
        float, create_duration_option(Ttl, "The delay between scans.  [default: 1s]")
    ] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Watch the locks live, the most contended first.

    With --json, or if the output is not a terminal, one snapshot is printed.
    """
    container = create_container(context)

    def find_locks_by_contention() -> ScanResult:
        result = find_locks(container, pattern)
        result.locks.sort(key=_get_contention_key, reverse=True)
        return result

    result = find_locks_by_contention()
    if as_json:
        print_scan_as_json(result)
        return exit_if_incomplete(result)
    if not console.is_interactive:
        print_columns(_COLUMNS, map(_format_row, result.locks))
        return exit_if_incomplete(result)
    with Live(_render_screen(result), console=console, screen=True, auto_refresh=False) as live:
        while True:
            time.sleep(interval)
            try:
                live.update(_render_screen(find_locks_by_contention()), refresh=True)
            except EXPECTED_ERRORS as error:  # The display must continue through a failover.
                message, _ = describe_error(error)
                status_line = f"{time.strftime('%X')}  Trying again. {message}"
                live.update(Text(escape_unprintable(status_line), style="red"), refresh=True)


def _get_contention_key(lock: LockInfo) -> tuple[int, float, float]:
    """Return a sort key: the queue length, then the longest wait, then the oldest lease."""
    # Fences order the leases, because ages are read at different times and give an unstable order.
    oldest_fence = min((holder.fence or math.inf for holder in lock.holders), default=math.inf)
    return len(lock.queue), _get_longest_wait(lock), -oldest_fence


def _get_longest_wait(lock: LockInfo) -> float:
    return lock.queue[0].waited if lock.queue else 0


def _format_row(lock: LockInfo) -> tuple[str, ...]:
    longest_wait_text = format_duration(_get_longest_wait(lock)) if lock.queue else "-"
    return *format_summary_row(lock), longest_wait_text


def _render_screen(result: ScanResult) -> Group:
    lock_infos = result.locks
    waiter_count = sum(len(lock.queue) for lock in lock_infos)
    counts_text = f"{len(lock_infos):,} held, {waiter_count:,} waiting."
    status_line = f"{time.strftime('%X')}  {counts_text}  Ctrl-C quits.\n"
    # Rich narrows only the columns that may wrap, so the numeric columns are never truncated.
    columns = (Column(title, no_wrap=title not in ("NAME", "HOLDER")) for title in _COLUMNS)
    table = Table(*columns, box=None, pad_edge=False)
    for lock in lock_infos[: console.height]:
        cells = (Text(escape_unprintable(cell), no_wrap=True) for cell in _format_row(lock))
        table.add_row(*cells, style="yellow" if lock.queue else None)
    failure_lines = (
        Text(escape_unprintable(f"Incomplete: {failure}"), style="red")
        for failure in result.failures
    )
    return Group(*failure_lines, Text(status_line), table)
