"""Leaves a `with` block. The last block to exit on a lease releases it."""

from collections.abc import Collection

from lockframework.errors import LockLost
from lockframework.operations.effects import Operation
from lockframework.operations.release import release_in_background, release_lease
from lockframework.state.lease_state import LeaseState
from lockframework.state.registry import LockRegistry
from lockframework.state.scopes import close_scope


def exit_scope(
    registry: LockRegistry,
    lease_state: LeaseState,
    context_manager: object,
    body_error: BaseException | None,
    is_server_reachable: bool = True,
) -> Operation[bool]:
    """Leave the block of `context_manager`, and return `is_server_reachable`.

    Only a multi-lock passes False for it. If the lease was lost, raise LockLost, or add that
    error as a note if the body raised `body_error`.
    """
    if close_scope(lease_state, context_manager):
        is_server_reachable = yield from release_lease(registry, lease_state, is_server_reachable)
    if lease_state.get_loss_reason():
        lost_error = lease_state.create_lost_error()
        if body_error is None:
            raise lost_error
        if not (isinstance(body_error, LockLost) and body_error.args == lost_error.args):
            body_error.add_note(str(lost_error))
    return is_server_reachable


def exit_all_scopes(
    registry: LockRegistry,
    lease_states: Collection[LeaseState],
    context_manager: object,
    body_error: BaseException | None,
) -> Operation[None]:
    """Leave the block on every lease, in reverse order, even if some of them were lost."""
    lost_error, is_server_reachable = None, True
    try:
        for lease_state in reversed(list(lease_states)):
            try:
                is_server_reachable = yield from exit_scope(
                    registry,
                    lease_state,
                    context_manager,
                    body_error or lost_error,
                    is_server_reachable,
                )
            except LockLost as error:
                lost_error = error
    except BaseException:
        for lease_state in lease_states:
            abort_scope(registry, lease_state, context_manager)
        raise
    if lost_error:
        raise lost_error


def abort_scope(registry: LockRegistry, lease_state: LeaseState, context_manager: object) -> None:
    """Leave the block without waiting for Redis, because entering or exiting it has failed."""
    if close_scope(lease_state, context_manager):
        release_in_background(registry, lease_state)
