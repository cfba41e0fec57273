"""Prints the settings and the check results of the `doctor` command."""

import sys
from collections import Counter
from collections.abc import Sequence

import typer
from rich.table import Column, Table
from rich.text import Text

from lockframework.cli.doctor.check_result import CheckResult
from lockframework.cli.doctor.checks import run_checks
from lockframework.cli.options import JsonFlag, create_container
from lockframework.cli.output import console, print_columns, print_json, print_line
from lockframework.config.error_messages import escape_unprintable
from lockframework.config.loading import build_settings, resolve_properties
from lockframework.config.provenance import explain_properties

_STYLE_BY_STATUS = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def run_doctor(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Check the settings and the servers; exit 1 on a problem."""
    properties = resolve_properties(*context.obj)
    container = create_container(context, build_settings(properties))
    explanations = explain_properties(properties)
    if not as_json:  # The settings are printed first, because an unreachable server delays checks.
        rows = [
            (key, value, source.replace("environment variable ", "$"))
            for key, value, source in explanations
        ]
        print_columns(("SETTING", "VALUE", "SOURCE"), rows)
        print_line()
    results = list(run_checks(container))
    status_counts = Counter(result.status for result in results)
    problem_count = status_counts["problem"]
    if as_json:
        settings_report = [explanation._asdict() for explanation in explanations]
        print_json({"ok": not problem_count, "settings": settings_report, "checks": results})
    else:
        console.print(_build_result_table(results))
        print_line()
        print_line(f"Problems: {problem_count}. Warnings: {status_counts['warning']}.")
    sys.exit(1 if problem_count else 0)


def _build_result_table(results: Sequence[CheckResult]) -> Table:
    columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
    table = Table.grid(*columns, padding=(0, 2))
    for result in results:
        servers_text = f" ({', '.join(result.servers)})" if result.servers else ""
        text = Text(escape_unprintable(result.detail + servers_text))
        if result.fix:
            text.append("\nFix: ", "bold").append(escape_unprintable(result.fix))
        table.add_row(Text(result.status, _STYLE_BY_STATUS[result.status]), result.check, text)
    return table
