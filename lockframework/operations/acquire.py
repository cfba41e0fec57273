"""Acquires one lock: request it, join its queue if it is busy, and wait for the hand-off."""

import math
from collections.abc import Mapping

from lockframework.errors import LockTimeout
from lockframework.events import Acquired, TimedOut
from lockframework.operations.effects import Operation, Subscribe, WaitForGrant
from lockframework.operations.hooks import installed_hooks
from lockframework.operations.retry import create_unavailable_error, execute_request, retry_request
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.replies import Busy, Granted, IdBlocked, LimitMismatch
from lockframework.protocol.requests import AcquireRequest
from lockframework.protocol.tokens import parse_token
from lockframework.state.acquisition import Acquisition
from lockframework.state.lease_state import LeaseState, LeaseStatus
from lockframework.state.registry import LockRegistry
from lockframework.state.scopes import is_held_by_parent
from lockframework.state.subscription import Subscription
from lockframework.util import timing
from lockframework.util.clock import get_time

# A subscription or a repeated request may use half of the overrun; the cancellation needs the rest.
_MAX_STEP_OVERRUN = timing.MAX_DEADLINE_OVERRUN / 2


def acquire_lock(
    registry: LockRegistry, subscriptions: Mapping[bytes, Subscription], acquisition: Acquisition
) -> Operation[LeaseState | None]:
    """Return the state of the granted lease, or None if the lock was busy until the deadline.

    Unless it returns a lease, it leaves no queue entry or grant in Redis. `subscriptions` are those
    of the transport that runs the operation.
    """
    context, lease_state = registry.context, None
    subscription = subscriptions.get(acquisition.keys.internal_prefix)
    try:
        # The notification of a grant can arrive before the reply, so register first.
        registry.acquisitions[acquisition.id] = acquisition
        while not registry.is_closing:
            request = acquisition.build_acquire_request(subscription)
            reply = yield request  # The driver passes it to its transport's `send_request`.
            if type(reply) is AttemptError:
                reply = yield from retry_request(context, request, reply, acquisition)
            if type(reply) is Granted:
                if lease_state := _accept_grant(registry, acquisition, request, reply.fence):
                    break
                _check_time_for_another_request(acquisition, request)
                continue
            if not isinstance(reply, Busy):
                _handle_rejection(registry, acquisition, reply)
                continue

            acquisition.handle_busy_reply(reply)
            for hooks in installed_hooks:
                hooks.handle_busy_lock(acquisition)
            if acquisition.queue_entry:
                yield WaitForGrant(acquisition, acquisition.plan_wakeup_time())
                acquisition.next_heartbeat_at = math.inf
            fence = acquisition.signal.granted_fence
            if (
                fence
                and acquisition.can_accept_notification()
                and (lease_state := _accept_grant(registry, acquisition, request, fence))
            ):
                break
            remaining_time = acquisition.deadline - get_time()
            if remaining_time <= 0 and not acquisition.signal.granted_fence:
                if acquisition.is_cleanup_required() and not registry.is_closing:
                    yield from execute_request(context, acquisition.build_cancel_request())
                break
            timeout = min(context.request_timeout, max(remaining_time, 0) + _MAX_STEP_OVERRUN)
            subscription = yield Subscribe(acquisition.keys, timeout)
            if subscription and acquisition.has_outdated_channel(subscription):
                _restart_with_new_id(registry, acquisition)

        # A shutdown cancels every registered acquisition, so unregister before checking for one.
        registry.acquisitions.pop(acquisition.id, None)
        if registry.is_closing:
            raise create_unavailable_error(acquisition.keys.name, "the container is shut down")
        if context.event_publisher.listeners:
            _emit_acquire_event(acquisition, lease_state)
        return lease_state
    except BaseException:
        registry.acquisitions.pop(acquisition.id, None)
        if lease_state:
            lease_state.mark_ended(LeaseStatus.RELEASED)
        if acquisition.is_cleanup_required():
            cancel_request = acquisition.build_cancel_request()
            registry.schedule_release(cancel_request, acquisition.options.initial_ttl)
        raise


def create_timeout_error(acquisition: Acquisition) -> LockTimeout:
    """Return the error for an acquisition that timed out. It names the last known holder."""
    name = acquisition.keys.name
    if token := parse_token(acquisition.holder):
        holder = f"process {token.pid} on {token.host}"
        if is_held_by_parent(name):
            holder += ", in the caller's own parent task or thread, whose lease is not inherited"
    elif acquisition.holder_ttl_ms == -1:
        holder = "a foreign client, and its key has no expiry"
    else:
        holder = "a foreign client"
    waited = get_time() - acquisition.started_at
    return LockTimeout(f"Lock {name!r} is still held after {waited:.2f} s, by {holder}", name=name)


def _accept_grant(
    registry: LockRegistry, acquisition: Acquisition, request: AcquireRequest, fence: int
) -> LeaseState | None:
    """Return the lease, or None if a repeated acquire request must first verify the grant.

    The grant of an old `request` may be about to expire, and one from before a break may be lost.
    """
    acquisition.mark_granted()
    now = get_time()
    is_expiring = now - request.sent_at >= acquisition.options.initial_ttl / 2
    if is_expiring or request.sent_at <= registry.context.verification_requested_at:
        return None
    return LeaseState(registry.active_leases, acquisition, request, fence, now)


def _check_time_for_another_request(acquisition: Acquisition, request: AcquireRequest) -> None:
    now = get_time()
    is_reply_late = now - request.sent_at >= acquisition.options.initial_ttl / 2
    if is_reply_late and now > acquisition.deadline + _MAX_STEP_OVERRUN:
        raise create_unavailable_error(
            acquisition.keys.name,
            f"the acquire reply took {now - request.sent_at:.3f} s, which exceeds half of "
            f"ttl={acquisition.options.initial_ttl:g} s; increase ttl",
        )


def _handle_rejection(
    registry: LockRegistry, acquisition: Acquisition, reply: IdBlocked | LimitMismatch
) -> None:
    """Raise for a wrong limit. For a blocked id, continue with a new one."""
    acquisition.mark_failed()
    if isinstance(reply, LimitMismatch):
        raise ValueError(
            f"Semaphore {acquisition.keys.name!r} is held with limit={reply.holders_limit}, "
            f"not {int(acquisition.options.mode)}: all its users must pass the same limit"
        )
    _restart_with_new_id(registry, acquisition)


def _restart_with_new_id(registry: LockRegistry, acquisition: Acquisition) -> None:
    """Cancel the current id in the background. The new one keeps the ticket."""
    registry.schedule_release(acquisition.build_cancel_request(), acquisition.options.initial_ttl)
    del registry.acquisitions[acquisition.id]
    acquisition.replace_id()
    registry.acquisitions[acquisition.id] = acquisition


def _emit_acquire_event(acquisition: Acquisition, lease_state: LeaseState | None) -> None:
    name, kind = acquisition.keys.name, acquisition.options.kind
    waited = (lease_state.acquired_at if lease_state else get_time()) - acquisition.started_at
    acquisition.context.event_publisher.emit_event(
        Acquired(name, kind, lease_state.fence, waited)
        if lease_state
        else TimedOut(name, kind, waited)
    )
