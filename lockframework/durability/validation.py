"""Applies the rule in `acceptance.py` to requests and their replies."""

import re
from typing import Any

from lockframework.durability import acceptance
from lockframework.durability.server_state import ServerState
from lockframework.errors import ConfigError
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import AcquireRequest, ReplyT, ScriptRequest
from lockframework.util.clock import get_time

_WAIT_DENIED_PATTERN = re.compile("NOPERM|ERR unknown|ERR .*support")


def find_acquire_error(server: ServerState, request: ScriptRequest[Any]) -> AttemptError | None:
    """Apply parts 1 and 2 of the rule. Return why `request` may not be sent, or None."""
    if not isinstance(request, AcquireRequest):
        return None
    if policy := server.unsafe_eviction_policy:
        cause = ConfigError(acceptance.describe_unsafe_eviction(str(server), policy))
        return AttemptError(cause, may_have_executed=False, is_fatal=True)
    epochs = server.epochs
    if reason := acceptance.find_data_loss_rejection(
        epochs.data_lost_at,
        request.max_expected_ttl,
        epochs.lost_lease_expiry_by_name.get(request.keys.name, 0.0),
        get_time(),
    ):
        return AttemptError(f"{server} {reason}", may_have_executed=False)
    if epochs.is_recovering:
        return AttemptError(
            f"{server} is in its recovery period, after a start or a failover",
            may_have_executed=False,
            is_transient=True,
            recovery_ends_at=epochs.recovery_ends_at,
        )
    return None


def apply_wait_reply(
    server: ServerState, requested_ack_count: int, wait_reply: int | Exception
) -> AttemptError | None:
    """Record the reply to WAIT, and apply parts 3 to 5 of the rule to the writes before it.

    Both arguments are 0 if no WAIT was sent.
    """
    replication = server.replication
    if isinstance(wait_reply, int):
        ack_count = wait_reply
        if requested_ack_count:
            server.mark_wait_allowed()
        # The INFO that followed the WAIT may have shown an additional replica.
        required_count = max(requested_ack_count, server.get_required_ack_count())
        if ack_count < requested_ack_count:
            replication.record_missing_acks(ack_count)
        if ack_count < required_count:
            message = f"{ack_count} of {required_count} replicas of {server} confirmed the grant"
            return AttemptError(message, is_transient=True)
        replication.record_acks(ack_count)
    elif server.settings.replicas == "auto" and _WAIT_DENIED_PATTERN.match(str(wait_reply)):
        server.mark_wait_denied()
        ack_count = 0
    else:
        return AttemptError(f"{server} refused WAIT: {wait_reply}")
    reason = acceptance.find_primary_rejection(replication.get_snapshot(), ack_count, get_time())
    if not reason and server.is_address_unconfirmed():
        reason = "no recent connection to its address has reached it"
    if reason:
        return AttemptError(f"{server} may no longer be the primary: {reason}", is_transient=True)
    return None


def find_reply_error(
    server: ServerState,
    request: ScriptRequest[ReplyT],
    reply: ReplyT,
    write_error: AttemptError | None,
) -> AttemptError | None:
    """Return the error that replaces `reply`, or None to accept it.

    `write_error` is the result of `apply_wait_reply` for the same pipeline.
    """
    request.data_lost_at = server.epochs.data_lost_at
    if error := find_acquire_error(server, request):  # The pipeline's own check can have shown it.
        error.may_have_executed = True
        return error
    if request.is_not_owner(reply):
        return _find_not_owner_error(server)
    if write_error and request.is_lease_written(reply):
        server.invalidate_cached_state()
        return AttemptError(write_error, is_transient=write_error.is_transient)
    return None


def _find_not_owner_error(server: ServerState) -> AttemptError | None:
    """Apply part 6 of the rule: only the current primary can deny a lease."""
    snapshot = server.replication.get_snapshot()
    reason = acceptance.find_not_owner_rejection(
        snapshot.is_listed_as_primary, snapshot.primary_confirmed_at, server.epochs.changed_at
    )
    if not reason:
        return None
    server.topology.request_refresh()
    message = f"{server} may no longer be the primary: {reason}"
    return AttemptError(message, may_have_executed=False, is_transient=True)
