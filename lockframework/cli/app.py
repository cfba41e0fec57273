"""Registers the commands, and converts the result of a command to the exit of the process."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from lockframework import __version__
from lockframework.cli.demo import run_demo
from lockframework.cli.doctor import run_doctor
from lockframework.cli.errors import EXPECTED_ERRORS, describe_error
from lockframework.cli.listing import list_locks, show_lock
from lockframework.cli.options import GlobalOptions
from lockframework.cli.output import print_error, print_line
from lockframework.cli.release import release_lock
from lockframework.cli.run import run_with_lock
from lockframework.cli.sandbox import run_in_sandbox
from lockframework.cli.top import watch_locks
from lockframework.util.log import logger

# The docstring of each command function is the --help text of the command.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("list")(list_locks)
app.command("show")(show_lock)
app.command("top")(watch_locks)
app.command("release")(release_lock)
app.command("run")(run_with_lock)
app.command("doctor")(run_doctor)
app.command("sandbox", context_settings={"allow_interspersed_args": False})(run_in_sandbox)
app.command("demo")(run_demo)

_TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def _print_version_and_exit(is_requested: bool) -> None:
    if is_requested:
        print_line(f"lockframework {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def store_global_options(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The configuration file.  [default: application.* in ./, ./config/]",
        ),
    ] = None,
    profile: Annotated[
        list[str] | None, typer.Option(metavar="P", help="A profile to activate. Repeatable.")
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version_and_exit,
            is_eager=True,
            help="Show the version and exit.",
        ),
    ] = False,
) -> None:
    """Inspect and release distributed locks on Redis, and run commands under them."""
    context.obj = GlobalOptions(config, profile or [])
    if not context.invoked_subcommand:
        typer.echo(context.get_help())


class _StderrLogHandler(logging.Handler):
    """Prints the library's log records in the format of the commands' error messages."""

    def emit(self, record: logging.LogRecord) -> None:
        print_error(record.getMessage())


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit the process.

    A command calls `sys.exit(-N)` to report that signal N terminated it.
    """
    logger.addHandler(_StderrLogHandler(logging.WARNING))
    for signal_number in signal.SIGHUP, signal.SIGTERM:
        # An inherited SIG_IGN, such as the one that nohup sets, stays in effect.
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda received_signal, _: sys.exit(-received_signal))
    try:
        typer_status = app(prog_name="lockframework", standalone_mode=False)
        exit_status = -signal.SIGINT if typer_status == 128 + signal.SIGINT else 0
    except SystemExit as exit_request:
        exit_status = int(exit_request.code or 0)
    except EXPECTED_ERRORS as error:
        message, exit_status = describe_error(error)
        print_error(message)
    # A shell aborts its script only if the signal itself terminates the command.
    if -exit_status in _TERMINATION_SIGNALS:
        signal.signal(-exit_status, signal.SIG_DFL)
        signal.raise_signal(-exit_status)
    sys.exit(exit_status if exit_status >= 0 else 128 - exit_status)
