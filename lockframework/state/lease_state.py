"""The state of one granted lease.

A lease starts as HELD, and changes once: to RELEASED, DETACHED or LOST. The first change is final,
so a lost lease stays lost even if a late renewal succeeds. The one exception is a release whose
reply shows that Redis no longer had the lease: it turns RELEASED into LOST.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from weakref import ref

from lockframework.errors import LockLost
from lockframework.events import Lost
from lockframework.protocol.replies import RenewReply
from lockframework.protocol.requests import AcquireRequest, ReleaseRequest, RenewRequest
from lockframework.state.acquisition import Acquisition
from lockframework.util import timing
from lockframework.util.clock import get_time, subtract_clock_drift
from lockframework.util.log import logger


class LeaseStatus(Enum):
    """The states of a lease. The values complete the message of a LockLost."""

    HELD = "it is held"
    RELEASED = "it was released"
    DETACHED = "it was detached"
    LOST = "it was lost"


class LossReason(Enum):
    """Why a lease was lost. The values are public: `Lost.reason` and LockLost contain them."""

    NOT_OWNER = "its key was deleted, expired or taken over"
    REVOKED = "it was force-released"
    RENEWAL_FAILED = "it could not be renewed in time"
    TTL_EXPIRED = "its ttl ran out"
    MAX_HOLD_REACHED = "it reached its max_hold"
    SHUT_DOWN = "the container was shut down"
    FORKED = "it belongs to the parent of this forked process"
    CANDIDATE_CANCELLED = "its candidate was cancelled"


EndReason = LeaseStatus | LossReason


@dataclass(eq=False, slots=True)
class LockScope:
    """One open `with` block on a lease. `scopes.py` maintains the chain of enclosing scopes.

    The references are weak, so that a lease whose exit was interrupted is not renewed indefinitely.

    Attributes:
        lease_ref: The `Lease` or `AsyncLease`. It becomes None when the scope closes, because the
            block may exit in a context other than the one that has the chain.
        context_manager_id: The `id()` of the object in the `with` statement.
        owner: The task or thread that entered the block.
        outer_scope: The next enclosing scope.
    """

    lease_ref: ref[object] | None
    lease_state_ref: "ref[LeaseState]"
    context_manager_id: int
    owner: object
    outer_scope: "LockScope | None"


# Maps the id of each held lease to its state and its lock name. The reference is weak, so that a
# lease which the application has dropped stops being renewed.
ActiveLeases = dict[bytes, tuple["ref[LeaseState]", str]]


class LeaseState:
    """The state behind a `Lease` or `AsyncLease`. Any thread or signal handler may end it.

    Attributes:
        expires_at: The local expiry time, which is no later than the expiry in Redis.
        next_renewal_at: When the scheduler must renew the lease.
        is_renewal_in_flight: Whether the scheduler is waiting for the result of a renewal.
        is_in_critical_section: Whether code runs under the lease, so that a shutdown waits for it.
        is_returned_to_caller: False while `lock_all` is still acquiring its other locks.
        scopes: The open `with` blocks. Re-entry adds one, and the last to exit releases the lease.
    """

    __slots__ = (
        "__weakref__",
        "_active_leases",
        "_end_reasons",
        "_has_unknown_acquire_outcome",
        "_loss_callbacks",
        "acquired_at",
        "context",
        "expires_at",
        "fence",
        "id",
        "is_in_critical_section",
        "is_renewal_in_flight",
        "is_returned_to_caller",
        "name",
        "next_renewal_at",
        "options",
        "scopes",
        "thread_id",
    )

    def __init__(
        self,
        active_leases: ActiveLeases,
        acquisition: Acquisition,
        request: AcquireRequest,
        fence: int,
        now: float,
    ) -> None:
        """Add the lease to `active_leases`, and schedule its first renewal."""
        self.context = acquisition.context
        self.name = acquisition.keys.name  # Storing all the keys would add a third to the memory.
        self.id = acquisition.id
        self.options = options = acquisition.options
        self.thread_id = acquisition.thread_id
        self.fence = fence
        self.acquired_at = now
        # Redis started the ttl after the request was sent, so this precedes the expiry in Redis.
        self.expires_at = request.sent_at + options.initial_validity
        # The lower bound keeps each grant from a long queue from waking the scheduler at once.
        self.next_renewal_at = request.sent_at + options.first_renewal_delay
        if self.next_renewal_at < now + options.early_renewal_window:
            self.next_renewal_at = now + options.early_renewal_window
        self.is_renewal_in_flight = False
        self.is_in_critical_section = False
        self.is_returned_to_caller = True
        self.scopes: list[LockScope] = []
        self._has_unknown_acquire_outcome = request.has_unknown_outcome
        # Appending is atomic, so the first element decides a race between threads without a mutex.
        self._end_reasons: list[EndReason] = []
        self._loss_callbacks: list[Callable[[], object]] = []
        self._active_leases = active_leases
        active_leases[self.id] = ref(self), self.name
        # The grant may come from a server that was replaced before this lease was registered.
        if request.sent_at <= self.context.verification_requested_at:
            self.next_renewal_at = 0.0
        if fence > self.context.max_fence:
            self.context.max_fence = fence
        check_at = now + options.first_check_delay
        self.context.scheduler_queue.schedule_wakeup(
            check_at if check_at < self.next_renewal_at else self.next_renewal_at
        )

    @property
    def status(self) -> LeaseStatus:
        """The recorded status. Unlike `is_held`, it does not check for expiry."""
        end_reason = self._end_reasons[0] if self._end_reasons else LeaseStatus.HELD
        return LeaseStatus.LOST if isinstance(end_reason, LossReason) else end_reason

    def is_held(self) -> bool:
        """Return whether the lease is HELD. If it has expired, first mark it as lost."""
        if not self._end_reasons and get_time() >= self.expires_at:
            self.mark_lost(self._get_expiry_reason())
        return not self._end_reasons

    def get_loss_reason(self) -> LossReason | None:
        """Return why the lease is LOST, or None. If it has expired, first mark it as lost."""
        if not self._end_reasons and self.is_held():
            return None
        end_reason = self._end_reasons[0]
        return end_reason if type(end_reason) is LossReason else None

    def create_lost_error(self) -> LockLost:
        """Return the exception for using this lease after it has ended."""
        message = f"Lock {self.name!r} is no longer held: {self._end_reasons[0].value}"
        return LockLost(message, name=self.name)

    def mark_ended(self, reason: EndReason) -> bool:
        """Stop renewing, without any notification. Return True to the one caller that ended it."""
        self._end_reasons.append(reason)
        is_first_reason = self._end_reasons[0] is reason
        return is_first_reason and self._active_leases.pop(self.id, None) is not None

    def mark_lost(self, reason: LossReason) -> None:
        """End the lease and report the loss, unless it has already ended."""
        if self.mark_ended(reason):
            self.report_loss(reason)

    def report_loss(self, reason: LossReason) -> None:
        """Record an ended lease as LOST, and queue its callbacks, log message and event."""
        self._end_reasons[0] = reason
        if reason is LossReason.NOT_OWNER:
            self.context.last_missing_lease = self.acquired_at, get_time()
        self._submit_loss_callbacks()
        held_duration = get_time() - self.acquired_at
        self.context.scheduler_queue.submit_callback(
            partial(self._publish_loss, held_duration, reason)
        )

    def add_loss_callback(self, callback: Callable[[], object]) -> None:
        """Have `callback` run once, on a callback thread, if the lease is or becomes LOST."""
        self._loss_callbacks.append(callback)
        if self.get_loss_reason():
            self._submit_loss_callbacks()

    def build_renew_request(self, ttl: float) -> RenewRequest:
        """Return a request that renews for `ttl` seconds, or for the remainder of `max_hold`."""
        ttl = max(min(ttl, self.acquired_at + self.options.max_hold - get_time()), 0.001)
        # A timeout well below the ttl leaves time for a retry on another connection.
        timeout = max(self.options.ttl / 4, timing.MIN_ATTEMPT_TIMEOUT)
        keys = self.context.key_layout.get_lock_keys(self.name)
        return RenewRequest(keys, min(timeout, self.context.request_timeout), self.id, ttl)

    def handle_renew_reply(self, request: RenewRequest, reply: RenewReply) -> None:
        """Extend `expires_at`, or mark the lease as lost."""
        if reply is not RenewReply.RENEWED:
            is_revoked = reply is RenewReply.REVOKED
            self.mark_lost(LossReason.REVOKED if is_revoked else LossReason.NOT_OWNER)
        elif self.is_held():
            renewed_until = request.sent_at + subtract_clock_drift(request.ttl)
            self.expires_at = max(self.expires_at, renewed_until)

    def build_release_request(self) -> ReleaseRequest:
        """Return the request that releases the lease, after the remainder of `hold_at_least`."""
        context, min_hold = self.context, 0.0
        if self.options.hold_at_least and self.is_returned_to_caller:
            min_hold = max(self.acquired_at + self.options.hold_at_least - get_time(), 0.0)
        # A late renewal must not extend `min_hold`, nor a late acquire create a new lease.
        block_id = min_hold > 0 or self._has_unknown_acquire_outcome
        keys = context.key_layout.get_lock_keys(self.name)
        return ReleaseRequest(keys, context.short_request_timeout, self.id, block_id, min_hold)

    def _get_expiry_reason(self) -> LossReason:
        max_hold_ends_at = self.acquired_at + subtract_clock_drift(self.options.max_hold)
        if self.expires_at >= max_hold_ends_at - self.options.ttl / 3:
            return LossReason.MAX_HOLD_REACHED
        return LossReason.RENEWAL_FAILED if self.options.renew else LossReason.TTL_EXPIRED

    def _submit_loss_callbacks(self) -> None:
        with suppress(IndexError):  # `pop` is atomic, so only one thread submits each callback.
            while True:
                self.context.scheduler_queue.submit_callback(self._loss_callbacks.pop(0))

    def _publish_loss(self, held_duration: float, reason: LossReason) -> None:
        logger.warning("Lost lock %r after %.3f s: %s", self.name, held_duration, reason.value)
        event = Lost(self.name, self.options.kind, self.fence, held_duration, reason.value)
        self.context.event_publisher.emit_event(event)
