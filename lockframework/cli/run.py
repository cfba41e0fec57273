"""The `run` command, which works like flock(1) across hosts."""

import logging
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from lockframework import Lease, LockLost, LockTimeout, LockUnavailable
from lockframework.cli.errors import CommandError
from lockframework.cli.options import (
    CommandArgument,
    NameArgument,
    create_container,
    create_duration_option,
)
from lockframework.cli.supervised_process import SupervisedProcess
from lockframework.config import LockSettings
from lockframework.config.value_types import NonNegativeDuration, Ttl, WaitTimeout
from lockframework.state.policies import PolicyResolver
from lockframework.util.log import logger

# The time between SIGTERM and SIGKILL, as a fraction of the lease duration. The remaining time of
# a lease falls this low only if renewals fail for half of its duration.
_GRACE_PERIOD_RATIO = 1 / 6
_EXIT_USAGE_ERROR = 2


def run_with_lock(
    context: typer.Context,
    name: NameArgument,
    command: CommandArgument,
    wait: Annotated[
        float, create_duration_option(WaitTimeout, "How long to wait for the lock, or 'forever'.")
    ] = 0,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Let up to N commands run at once.")
    ] = None,
    at_least: Annotated[
        float,
        create_duration_option(
            NonNegativeDuration, "Keep the lock this long, even if the command exits sooner."
        ),
    ] = 0,
    ttl: Annotated[
        float | None,
        create_duration_option(
            Ttl, "How long the lock outlives a crash of this process.  [default: as configured]"
        ),
    ] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Print no message if the lock is busy.")
    ] = False,
) -> None:
    """Run a command while holding a lock; exit 75 if it is busy.

    The command receives the fence in LOCKFRAMEWORK_FENCE. If the lock is lost, the command's
    process group is terminated, and the exit status is 70.
    """
    # Without the separator, an option of the command may have been parsed as an option of `run`.
    if "--" not in sys.argv[: -len(command)]:
        raise CommandError("Put -- before the command, as in: run NAME -- CMD", _EXIT_USAGE_ERROR)
    container = create_container(context)
    lease_duration = _get_lease_duration(container.settings().lock, name, ttl)
    process = SupervisedProcess(command, grace_period=lease_duration * _GRACE_PERIOD_RATIO)
    # Warnings are suppressed, because cron mails all output and a lost lock is reported below.
    logger.setLevel(logging.ERROR)
    if wait < container.settings().redis.timeout.total_seconds():
        # Connect first, because connecting may take longer than `wait` allows.
        with suppress(LockUnavailable):
            container.locks().inspect(name)
    try:
        lease = container.locks().acquire(
            name, wait=wait, ttl=ttl, limit=limit, hold_at_least=at_least
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    except LockTimeout:
        if quiet:
            sys.exit(os.EX_TEMPFAIL)
        raise
    with lease:
        variables = {"LOCKFRAMEWORK_FENCE": str(lease.fence)}
        exit_status = process.run_command(variables, lambda: lease.time_left)
        if process.has_timed_out:
            raise LockLost(f"{_get_termination_reason(lease)}. The command was stopped")
    sys.exit(exit_status)


def _get_termination_reason(lease: Lease) -> str:
    try:
        lease.check()
    except LockLost as error:
        return str(error)
    return f"Lock {lease.name!r} was about to expire: renewal failed, or max-hold was reached"


def _get_lease_duration(settings: LockSettings, name: str, ttl: float | None) -> float:
    """Return the seconds from the grant to the expiry of a lease that is not renewed."""
    options = PolicyResolver(settings).resolve_options(name, {"ttl": ttl})
    return min(options.ttl, options.max_hold)
