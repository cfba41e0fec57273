"""Finds the lease of an enclosing `with` block, for re-entry and for `current_lease`."""

from typing import TypeVar, cast

from lockframework.locks.lease import AsyncLease, BaseLease, Lease
from lockframework.protocol.modes import EXCLUSIVE_MODE, READ_MODE
from lockframework.state.context import ProcessContext
from lockframework.state.lease_state import LeaseState
from lockframework.state.scopes import find_open_scope, get_current_owner, iterate_open_scopes

LeaseT = TypeVar("LeaseT", bound=BaseLease)


def current_lease(name: str | None = None) -> Lease | AsyncLease:
    """Return the lease of the innermost enclosing `with` block or `@locked` call.

    Args:
        name: If given, only a lease on this lock name is returned.

    Returns:
        An `AsyncLease` if it came from `AsyncLockService`, and otherwise a `Lease`.

    Raises:
        RuntimeError: No such block encloses the caller.
    """
    for lease, lease_state, _ in iterate_open_scopes():
        if name in (None, lease_state.name):
            return cast(Lease | AsyncLease, lease)
    raise RuntimeError(f"No block is open on {'any lock' if name is None else repr(name)} here")


def find_reentrant_lease(
    context: ProcessContext, lease_type: type[LeaseT], name: str, mode: bytes
) -> tuple[LeaseT, LeaseState] | None:
    """Return the enclosing lease that already grants `mode` on `name`, if there is one.

    It must come from the same service and process, and from the same task or thread. A semaphore
    is never re-entered.
    """
    if not find_open_scope() or mode not in (EXCLUSIVE_MODE, READ_MODE):
        return None
    current_owner = get_current_owner()
    for lease, lease_state, owner in iterate_open_scopes():
        is_same_caller = owner == current_owner and lease_state.context is context
        if not (lease_state.name == name and is_same_caller and isinstance(lease, lease_type)):
            continue
        if lease_state.get_loss_reason():
            raise lease_state.create_lost_error()
        if lease_state.is_held() and lease_state.options.mode in (EXCLUSIVE_MODE, mode):
            return lease, lease_state
        if lease_state.is_held() and lease_state.options.mode == READ_MODE:
            raise RuntimeError(
                f"Lock {name!r} is held for reading here, so waiting to write would deadlock: "
                "exit the read block first, or acquire the write lock from the start"
            )
    return None
