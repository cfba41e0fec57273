"""The state of one acquire call, from its first request until it is granted or abandoned."""

import math
import threading
from enum import Enum, auto

from lockframework.protocol.replies import Busy
from lockframework.protocol.requests import AcquireRequest, ReleaseRequest, encode_queue_entry
from lockframework.protocol.tokens import generate_id
from lockframework.state.context import ProcessContext
from lockframework.state.options import LockOptions
from lockframework.state.subscription import NO_SUBSCRIPTION, Subscription
from lockframework.state.wakeup_signal import WakeupSignal
from lockframework.util import timing
from lockframework.util.clock import get_next_tick, get_time


class AcquisitionState(Enum):
    """The outcome of the latest acquire request. A new request returns to REQUESTING.

    A cancellation in the REQUESTING state blocks the id, because the request may still execute.
    """

    CREATED = auto()  # No request has been built.
    REQUESTING = auto()  # The request is in flight, or waits to be retried.
    WAITING = auto()  # The lock was busy.
    GRANTED = auto()  # A reply or a notification reported a grant.
    FAILED = auto()  # The script rejected the request, or the retries ended.


# On Python 3.11, reading an enum member costs as much as three function calls.
_CREATED = AcquisitionState.CREATED
_REQUESTING = AcquisitionState.REQUESTING
_GRANTED = AcquisitionState.GRANTED


class Acquisition:
    """One acquire call. `operations/acquire.py` drives it; the scheduler sends its heartbeats.

    Attributes:
        id: Identifies this call in Redis, and becomes the first part of the lease's token.
        deadline: When the wait ends. `cancel` moves it earlier.
        request: The latest acquire request.
        signal: Is set when the state in Redis may have changed since the latest request.
        queue_entry: This waiter's member of the queue. It is empty until a request has sent it.
        subscription: The subscription on which a notification of the grant will arrive.
        holder: The token of the last known blocking holder. It is empty for a foreign lock.
        holder_ttl_ms: The remaining ttl that was reported for it, or -1 if it had no expiry.
    """

    __slots__ = (
        "_is_polling",
        "_resubscribe_delay",
        "_ticket",
        "_was_granted",
        "_was_requeued",
        "context",
        "deadline",
        "holder",
        "holder_ttl_ms",
        "id",
        "is_cancelled",
        "keys",
        "next_heartbeat_at",
        "options",
        "queue_entry",
        "request",
        "signal",
        "started_at",
        "state",
        "subscription",
        "thread_id",
    )

    def __init__(self, context: ProcessContext, name: str, options: LockOptions) -> None:
        self.context = context
        self.keys = context.key_layout.get_lock_keys(name)
        self.options = options
        self.id = generate_id(context.process_id)
        self.thread_id = threading.get_ident()
        self.started_at = get_time()
        self.deadline = self.started_at + options.wait
        self.is_cancelled = False
        self.state = _CREATED
        self.request: AcquireRequest | None = None
        self.signal = WakeupSignal()
        self.queue_entry = b""
        self.subscription = NO_SUBSCRIPTION
        self.next_heartbeat_at = math.inf
        self.holder = b""
        self.holder_ttl_ms = 0
        self._ticket = 0
        self._is_polling = False  # The queue entry has no channel.
        self._was_granted = False  # It stays true even if the grant arrived too late to be used.
        self._was_requeued = False
        self._resubscribe_delay = 0.0

    def build_acquire_request(self, subscription: Subscription | None) -> AcquireRequest:
        """Enter the REQUESTING state, and return the next request.

        The request joins the queue only after an attempt to subscribe, because a grant that is
        published before the subscription exists would be missed.
        """
        options, previous_request = self.options, self.request
        wait = self.deadline - self.started_at
        queue_entry = self._prepare_queue_entry(subscription) if subscription and wait else b""
        if previous_request:
            overrun_deadline = self.deadline + timing.MAX_DEADLINE_OVERRUN
            timeout = max(overrun_deadline - get_time(), timing.MIN_ATTEMPT_TIMEOUT)
        else:
            timeout = wait + timing.MAX_DEADLINE_OVERRUN
        if timeout > self.context.request_timeout:
            timeout = self.context.request_timeout
        request = AcquireRequest(
            self.keys,
            timeout,
            self.id,
            options.initial_ttl_ms,
            options.mode,
            self.get_max_expected_ttl() if previous_request else options.max_expected_ttl,
            queue_entry,
            self._ticket,
        )
        if previous_request:
            request.has_unknown_outcome = previous_request.has_unknown_outcome
            self.signal = WakeupSignal()  # The reply supersedes every earlier notification.
        self.request, self.state = request, _REQUESTING
        return request

    def mark_granted(self) -> None:
        """Enter the GRANTED state."""
        self._was_granted, self.state = True, _GRANTED

    def mark_failed(self) -> None:
        """Enter the FAILED state."""
        self.state = AcquisitionState.FAILED

    def handle_busy_reply(self, reply: Busy) -> None:
        """Enter the WAITING state. Only the first ticket is kept, to preserve arrival order."""
        self.state = AcquisitionState.WAITING
        self._ticket = self._ticket or reply.ticket
        self.record_holder(reply.holder, reply.holder_ttl_ms)

    def record_holder(self, holder: bytes, holder_ttl_ms: int) -> None:
        """Store the blocking holder, and schedule the next heartbeat if this waiter is queued."""
        self.holder, self.holder_ttl_ms = holder, holder_ttl_ms
        if self.queue_entry:
            self.next_heartbeat_at = next_heartbeat_at = self._compute_next_heartbeat_time()
            self.context.scheduler_queue.schedule_wakeup(next_heartbeat_at)

    def plan_wakeup_time(self) -> float:
        """Return when a queued waiter must resume, and advance the resubscribe backoff."""
        if self.subscription is not NO_SUBSCRIPTION or self._is_polling:
            return self.deadline
        # The entry's channel has no subscriber, so the scripts treat this waiter as dead.
        delay = self._resubscribe_delay * 2 + timing.RESUBSCRIBE_DELAY_INCREMENT
        self._resubscribe_delay = min(delay, timing.MAX_RETRY_DELAY)
        return min(self.deadline, get_time() + self._resubscribe_delay)

    def can_accept_notification(self) -> bool:
        """Return whether a notified grant can be used without a confirming acquire request."""
        # After a repeated request, the notification may be for a grant that has since been undone.
        if self._was_requeued or self.has_unknown_outcome():
            return False
        # A lease is timed from its request. Where no renewal will compensate for the time in the
        # queue, only a new request gives the lease its full duration.
        return self.options.renew and not self.options.hold_at_least

    def get_max_expected_ttl(self) -> float:
        """Return the longest ttl that any client is expected to use for this lock, in seconds."""
        return max(self.options.max_expected_ttl, self.holder_ttl_ms / 1000)

    def has_unknown_outcome(self) -> bool:
        """Return whether a failed attempt of this call may have executed, or may still execute."""
        return self.request is not None and self.request.has_unknown_outcome

    def is_cleanup_required(self) -> bool:
        """Return whether Redis may have, or may yet create, a queue entry or grant for the id."""
        return bool(self.queue_entry) or self._was_granted or self._has_request_in_flight()

    def build_cancel_request(self) -> ReleaseRequest:
        """Return the request that removes this call's queue entry or grant from Redis."""
        return ReleaseRequest(
            self.keys,
            self.context.short_request_timeout,
            self.id,
            block_id=self._has_request_in_flight(),
            queue_entry=self.queue_entry,
        )

    def has_outdated_channel(self, subscription: Subscription) -> bool:
        """Return whether the queue entry names a channel, although waiters must now poll."""
        must_poll = subscription is not NO_SUBSCRIPTION and not subscription.channel
        return must_poll and bool(self.queue_entry) and not self._is_polling

    def replace_id(self) -> None:
        """Continue with a new id, because the current one is blocked or its entry is outdated."""
        self._was_requeued = True  # A notification for the old id may still set the signal.
        self.id, self.queue_entry = generate_id(self.context.process_id), b""

    def cancel(self) -> None:
        """End the wait as if it had timed out. It is safe to call from any thread."""
        self.deadline, self.is_cancelled = min(self.deadline, get_time()), True
        self.signal.notify_waiter()

    def _prepare_queue_entry(self, subscription: Subscription) -> bytes:
        if self.queue_entry:
            self._was_requeued = True
        else:
            self.queue_entry = encode_queue_entry(
                self.id, self.options.initial_ttl_ms, self.options.mode, subscription.channel
            )
            self._is_polling = not subscription.channel
            # The scheduler must run even if the caller's event loop closes before the reply.
            self.context.scheduler_queue.schedule_wakeup(get_time() + timing.CHECK_INTERVAL)
        self.subscription = subscription
        return self.queue_entry

    def _compute_next_heartbeat_time(self) -> float:
        now = get_time()
        # A foreign holder publishes no notification, and a polling waiter receives none.
        if self.holder and not self._is_polling:
            interval = self.options.heartbeat_interval
        elif now - self.started_at < timing.FAST_POLL_DURATION:
            interval = timing.FAST_POLL_INTERVAL
        else:
            interval = timing.SLOW_POLL_INTERVAL
        heartbeat_at = get_next_tick(now, interval)
        if 0 <= (holder_ttl := self.holder_ttl_ms / 1000) < timing.MAX_HEARTBEAT_INTERVAL:
            holder_expires_at = now + holder_ttl + timing.EXPIRY_ROUNDING_ERROR
            return min(heartbeat_at, get_next_tick(holder_expires_at, timing.EXPIRY_CHECK_INTERVAL))
        return heartbeat_at

    def _has_request_in_flight(self) -> bool:
        return self.state is _REQUESTING or self.has_unknown_outcome()
