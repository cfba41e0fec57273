"""Releases a lease, by its state or by its token."""

from lockframework.errors import LockUnavailable
from lockframework.events import Released
from lockframework.operations.effects import Operation
from lockframework.operations.retry import execute_request, retry_request
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import ReleaseRequest
from lockframework.protocol.tokens import parse_token
from lockframework.state.lease_state import LeaseState, LeaseStatus, LossReason
from lockframework.state.registry import LockRegistry
from lockframework.util.clock import get_time
from lockframework.util.log import logger

# On Python 3.11, reading an enum member costs as much as three function calls.
_RELEASED = LeaseStatus.RELEASED


def release_lease(
    registry: LockRegistry, lease_state: LeaseState, is_server_reachable: bool = True
) -> Operation[bool]:
    """End the lease, and release it in Redis. A loss is recorded in `lease_state`, not raised.

    If Redis is unavailable, the release continues in the background. Raising would make a caller
    repeat work, such as a payment, that has already completed.

    Returns:
        Whether Redis was reachable. Passing it as `is_server_reachable` to the next release of a
        series makes that release skip the wait for an unresponsive server.
    """
    context, request, was_holder = registry.context, lease_state.build_release_request(), True
    try:
        if not (lease_state.is_held() and lease_state.mark_ended(_RELEASED)):
            if lease_state.get_loss_reason() not in (None, LossReason.FORKED):
                # The local expiry is earlier than the expiry in Redis, so the key may still exist.
                registry.schedule_release(request, lease_state.options.ttl)
            return is_server_reachable
        if is_server_reachable:
            was_holder = yield request  # The driver passes it to its transport's `send_request`.
            if type(was_holder) is AttemptError:
                was_holder = yield from retry_request(context, request, was_holder)
    except LockUnavailable as error:
        logger.warning("%s. It will be released in the background", error)
        is_server_reachable = False
    except BaseException:
        release_in_background(registry, lease_state)
        raise
    if not is_server_reachable:
        registry.schedule_release(request, lease_state.expires_at - get_time())
    if not was_holder and _is_loss_proven(lease_state, request):
        lease_state.report_loss(LossReason.NOT_OWNER)
    elif context.event_publisher.listeners:
        held_duration = get_time() - lease_state.acquired_at
        context.event_publisher.emit_event(
            Released(lease_state.name, lease_state.options.kind, lease_state.fence, held_duration)
        )
    return is_server_reachable


def release_in_background(registry: LockRegistry, lease_state: LeaseState) -> None:
    """End the lease, and schedule its release. A detached or inherited lease stays in Redis."""
    lease_state.mark_ended(_RELEASED)
    is_detached = lease_state.status is LeaseStatus.DETACHED
    if not is_detached and lease_state.get_loss_reason() is not LossReason.FORKED:
        registry.schedule_release(lease_state.build_release_request(), lease_state.options.ttl)


def release_by_token(registry: LockRegistry, name: str, token: str) -> Operation[bool]:
    """Release the lease with `token`, which any process may hold. Return whether it was held."""
    context = registry.context
    keys = context.key_layout.get_lock_keys(name)
    if not isinstance(token, str):
        raise TypeError(f"a token must be a str, not {type(token).__name__}")
    if not (parsed_token := parse_token(token.encode(errors="replace"))):
        return False
    if lease_state := registry.find_lease(name, parsed_token.id):  # Its `held` must become false.
        yield from release_lease(registry, lease_state)
        return not lease_state.get_loss_reason()
    request = ReleaseRequest(keys, context.short_request_timeout, parsed_token.id)
    return (yield from execute_request(context, request)) or request.has_unknown_outcome


def _is_loss_proven(lease_state: LeaseState, request: ReleaseRequest) -> bool:
    """Return whether a "not owner" reply shows a loss, rather than an earlier attempt's success."""
    return not request.has_unknown_outcome or request.data_lost_at > lease_state.acquired_at
