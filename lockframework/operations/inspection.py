"""Lists the holders and waiters of a lock, and revokes the leases of its holders."""

from collections.abc import Iterable

from lockframework.operations.effects import Operation
from lockframework.operations.retry import execute_request
from lockframework.protocol.lock_info import Holder, LockInfo
from lockframework.protocol.requests import InspectRequest, RevokeRequest
from lockframework.state.context import ProcessContext
from lockframework.util import timing


def inspect_lock(context: ProcessContext, name: str) -> Operation[LockInfo]:
    """Return the current holders and waiters of `name`."""
    request = InspectRequest(context.key_layout.get_lock_keys(name), context.request_timeout)
    # The caller has no deadline, so the request can wait for a slow discovery.
    max_overrun = max(timing.MAX_DEADLINE_OVERRUN, context.request_timeout)
    return (yield from execute_request(context, request, max_overrun=max_overrun))


def revoke_leases(
    context: ProcessContext, name: str, delete_now: bool, holders: Iterable[Holder] | None
) -> Operation[bool]:
    """Revoke the leases of `holders`, or of all current holders. Return whether there were any."""
    # The request names each lease, so that a retry cannot revoke the lease of a later holder.
    if holders is None:
        holders = (yield from inspect_lock(context, name)).holders
    if not (handles := [holder.handle for holder in holders]):
        return False
    keys = context.key_layout.get_lock_keys(name)
    request = RevokeRequest(keys, context.request_timeout, handles, delete_now)
    return bool((yield from execute_request(context, request))) or request.has_unknown_outcome
