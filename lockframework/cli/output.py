"""Prints the output of the commands.

Text from a user or a server is escaped, so that it cannot act as markup or as a terminal control
sequence.
"""

import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence

import typer
from rich.cells import cell_len
from rich.console import Console

from lockframework.config.error_messages import escape_unprintable

console = Console(markup=False, emoji=False, highlight=False)

_MAX_COLUMN_WIDTH = 40  # A wider cell shifts the rest of its own row, and affects no other row.


def print_line(text: str = "") -> None:
    """Print one line to standard output."""
    typer.echo(escape_unprintable(text))


def print_error(text: str) -> None:
    """Print one line to standard error, prefixed with the program name."""
    print(f"lockframework: {escape_unprintable(text)}", file=sys.stderr)


def print_columns(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns, with one unwrapped line per row so that grep can filter them.

    A rich table is not used, because it needs about a minute for 100,000 rows.
    """
    table = [header, *([escape_unprintable(cell) for cell in row] for row in rows)]
    widths = [
        max(width for width in map(cell_len, column) if width <= _MAX_COLUMN_WIDTH)
        for column in zip(*table, strict=True)
    ]
    header_line, *row_lines = (
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in table
    )
    typer.echo("\n".join([typer.style(header_line, bold=True), *row_lines]))


def print_json(report: object) -> None:
    """Print `report` as JSON. Dataclass fields with `repr=False`, such as tokens, are omitted."""

    def get_public_fields(record: object) -> dict[str, object]:
        assert dataclasses.is_dataclass(record)
        fields = dataclasses.fields(record)
        return {field.name: getattr(record, field.name) for field in fields if field.repr}

    typer.echo(json.dumps(report, default=get_public_fields))


def format_duration(seconds: float) -> str:
    """Format `seconds` with at most two units, as in 1.5s, 2m05s, 1h06m or 1d01h."""
    if seconds < 59.95:  # A larger value would round to 60.0s.
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{whole_seconds:02}s"
