"""The `release` command, which revokes the leases on a lock."""

from contextlib import suppress
from typing import Annotated

import typer

from lockframework.cli.errors import CommandError
from lockframework.cli.listing import print_lock_details
from lockframework.cli.options import NameArgument, create_container
from lockframework.cli.output import print_line


def release_lock(
    context: typer.Context,
    name: NameArgument,
    release_now: Annotated[
        bool,
        typer.Option("--now", help="Release immediately, even if the holder is still running."),
    ] = False,
    skip_confirmation: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")
    ] = False,
) -> None:
    """Revoke the leases on a lock, after confirmation.

    The holders are shown first. Their renewals are then rejected, and the lock is released when
    their leases expire. A lease that was granted after the holders were shown is not affected.
    """
    locks = create_container(context).locks()
    lock = locks.inspect(name)
    if not lock.holders:
        raise CommandError(f"Lock {name!r} is free: there is nothing to release")
    print_lock_details(lock)
    print_line()
    if lock.kind == "foreign" and not release_now:
        raise CommandError("A foreign client's renewals cannot be rejected. --now deletes its key")
    if not (skip_confirmation or _confirm_release(release_now)):
        raise CommandError("Nothing was released")
    if not locks.force_release(name, release_now, holders=lock.holders):
        raise CommandError("The leases shown have ended meanwhile, so nothing was released")
    print_line(
        "Released."
        if release_now
        else "Renewals are rejected. The lock is released when the lease expires."
    )


def _confirm_release(release_now: bool) -> bool:
    with suppress(typer.Abort):
        return typer.confirm(
            "Release the lock now, although its holder may still be running?"
            if release_now
            else "Reject the holder's renewals, so that its lease expires?"
        )
    print_line()
    return False
