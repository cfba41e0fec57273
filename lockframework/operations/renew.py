"""Renews a lease on a caller's request. `background_tasks.py` has the automatic renewal."""

import math

from lockframework.operations.effects import Operation
from lockframework.operations.retry import execute_request
from lockframework.state.lease_state import LeaseState
from lockframework.util import timing


def renew_lease(lease_state: LeaseState, ttl: float, deadline: float = math.inf) -> Operation[None]:
    """Make the lease last at least `ttl` seconds from now, or raise LockLost."""
    if lease_state.is_held():
        request = lease_state.build_renew_request(ttl)
        max_timeout = max(deadline - request.sent_at, 0) + timing.MAX_DEADLINE_OVERRUN
        request.timeout = min(request.timeout, max_timeout)
        reply = yield from execute_request(lease_state.context, request)
        lease_state.handle_renew_reply(request, reply)
    if not lease_state.is_held():
        raise lease_state.create_lost_error()
