"""The requests that the background scheduler sends: releases, renewals and heartbeats."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Protocol
from weakref import ref

from lockframework.operations.hooks import installed_hooks
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.replies import HeartbeatReply, RenewReply
from lockframework.protocol.requests import (
    HeartbeatRequest,
    ReleaseRequest,
    RenewRequest,
    ScriptRequest,
)
from lockframework.state.acquisition import Acquisition
from lockframework.state.lease_state import LeaseState, LeaseStatus
from lockframework.state.registry import LockRegistry, PendingRelease
from lockframework.util import timing
from lockframework.util.clock import get_next_tick, get_time
from lockframework.util.log import logger

MAX_WAITERS_PER_HEARTBEAT = 500


class BackgroundTask(Protocol):
    """One attempt at one request. Its subject is not due again until the task has its result."""

    def build_request(self) -> ScriptRequest[Any] | None:
        """Return the request just before it is sent, or None if it is no longer needed."""

    def handle_reply(self, reply: Any) -> None:
        """Apply the request's decoded reply."""

    def handle_error(self, error: AttemptError) -> None:
        """Schedule a retry. The request may not have been built."""


def collect_due_tasks(registry: LockRegistry) -> Iterator[tuple[bytes, BackgroundTask]]:
    """Yield each due task with its lock key, and schedule a wake-up for the next that is due."""
    yield from _collect_releases(registry)
    yield from _collect_renewals(registry)
    yield from _collect_heartbeats(registry)


def _collect_releases(registry: LockRegistry) -> Iterator[tuple[bytes, BackgroundTask]]:
    now, next_due_at = get_time(), math.inf
    for pending in registry.pending_releases.copy():
        if pending.next_attempt_at <= now:
            pending.next_attempt_at = math.inf
            yield pending.request.keys.lock_key, _ReleaseTask(registry, pending)
        next_due_at = min(next_due_at, pending.next_attempt_at)
    registry.context.scheduler_queue.schedule_wakeup(next_due_at)


def _collect_renewals(registry: LockRegistry) -> Iterator[tuple[bytes, BackgroundTask]]:
    context, now, next_due_at = registry.context, get_time(), math.inf
    for acquisition_id, (state_ref, name) in registry.active_leases.copy().items():
        if (lease_state := state_ref()) is None:
            if registry.active_leases.pop(acquisition_id, None):
                logger.warning(
                    "The lease on %r was dropped without a release; it will expire", name
                )
        elif now < lease_state.expires_at or lease_state.is_held():  # `is_held` reports an expiry.
            # Renewing slightly early lets many leases share one run of the scheduler.
            is_due = lease_state.next_renewal_at <= now + lease_state.options.early_renewal_window
            if is_due and not lease_state.is_renewal_in_flight:
                lease_state.is_renewal_in_flight, lease_state.next_renewal_at = True, math.inf
                yield context.key_layout.get_lock_keys(name).lock_key, _RenewalTask(lease_state)
            if lease_state.expires_at < next_due_at:
                next_due_at = lease_state.expires_at
            if lease_state.next_renewal_at < next_due_at and not lease_state.is_renewal_in_flight:
                next_due_at = lease_state.next_renewal_at
    context.scheduler_queue.schedule_wakeup(next_due_at)


def _collect_heartbeats(registry: LockRegistry) -> Iterator[tuple[bytes, BackgroundTask]]:
    now, next_due_at = get_time(), math.inf
    waiters_by_key: dict[bytes, list[Acquisition]] = defaultdict(list)
    for acquisition in registry.list_acquisitions():
        if acquisition.next_heartbeat_at <= now:
            acquisition.next_heartbeat_at = math.inf
            # A waiter that is still registered long after its deadline has a blocked event loop.
            if acquisition.queue_entry and now < acquisition.deadline + timing.MAX_DEADLINE_OVERRUN:
                waiters_by_key[acquisition.keys.lock_key].append(acquisition)
        next_due_at = min(next_due_at, acquisition.next_heartbeat_at)
    registry.context.scheduler_queue.schedule_wakeup(next_due_at)
    for lock_key, waiters in waiters_by_key.items():
        for start in range(0, len(waiters), MAX_WAITERS_PER_HEARTBEAT):
            yield lock_key, _HeartbeatTask(waiters[start : start + MAX_WAITERS_PER_HEARTBEAT])


class _ReleaseTask:
    def __init__(self, registry: LockRegistry, pending: PendingRelease) -> None:
        self._registry = registry
        self._pending = pending

    def build_request(self) -> ReleaseRequest:
        self._pending.request.timeout = self._registry.context.short_request_timeout
        return self._pending.request

    def handle_reply(self, reply: bool) -> None:
        self._registry.pending_releases.discard(self._pending)

    def handle_error(self, error: AttemptError) -> None:
        if error.is_fatal or get_time() >= self._pending.expires_at:
            self._registry.pending_releases.discard(self._pending)
        else:
            retry_at = _get_retry_time(error, timing.RELEASE_RETRY_INTERVAL)
            self._pending.next_attempt_at = retry_at
            self._registry.context.scheduler_queue.schedule_wakeup(retry_at)


class _RenewalTask:
    __slots__ = ("_request", "_state_ref")

    def __init__(self, lease_state: LeaseState) -> None:
        self._state_ref = ref(lease_state)  # A queued task must not keep a dropped lease alive.
        self._request: RenewRequest | None = None

    def build_request(self) -> RenewRequest | None:
        lease_state = self._state_ref()
        if not lease_state or lease_state.status is not LeaseStatus.HELD:
            return None
        # With `renew=False`, the request verifies the lease, and restores its remaining time in
        # case the server's clock has jumped.
        options = lease_state.options
        ttl = options.ttl if options.renew else lease_state.expires_at - get_time()
        self._request = lease_state.build_renew_request(ttl)
        return self._request

    def handle_reply(self, reply: RenewReply) -> None:
        if (lease_state := self._state_ref()) and (request := self._request):
            lease_state.handle_renew_reply(request, reply)
            # A shorter ttl shows that `max_hold` has been reached, so no renewal follows.
            if lease_state.options.renew and request.ttl == lease_state.options.ttl:
                due_at = request.sent_at + request.ttl / 3
                lease_state.next_renewal_at = min(lease_state.next_renewal_at, due_at)
            self._finish_renewal(lease_state)

    def handle_error(self, error: AttemptError) -> None:
        if lease_state := self._state_ref():
            interval = min(lease_state.options.ttl / 20, timing.MAX_RETRY_DELAY)
            lease_state.next_renewal_at = _get_retry_time(error, interval)
            self._finish_renewal(lease_state)

    def _finish_renewal(self, lease_state: LeaseState) -> None:
        lease_state.is_renewal_in_flight = False
        lease_state.context.scheduler_queue.schedule_wakeup(lease_state.next_renewal_at)


class _HeartbeatTask:
    def __init__(self, waiters: list[Acquisition]) -> None:
        self._waiters = waiters
        self._context = waiters[0].context
        self._queue_entries = [waiter.queue_entry for waiter in waiters]

    def build_request(self) -> HeartbeatRequest:
        timeout = self._context.short_request_timeout
        return HeartbeatRequest(self._waiters[0].keys, timeout, self._queue_entries)

    def handle_reply(self, reply: HeartbeatReply) -> None:
        for index, waiter in enumerate(self._waiters):
            if index in reply.dequeued_indexes:
                # Its next request shows whether it was granted the lock or dropped.
                waiter.signal.notify_waiter()
            else:
                waiter.record_holder(reply.holder, reply.holder_ttl_ms)
                for hooks in installed_hooks:
                    hooks.handle_busy_lock(waiter)

    def handle_error(self, error: AttemptError) -> None:
        retry_at = _get_retry_time(error, timing.MAX_RETRY_DELAY)
        for waiter in self._waiters:
            waiter.next_heartbeat_at = retry_at
        self._context.scheduler_queue.schedule_wakeup(retry_at)


def _get_retry_time(error: AttemptError, interval: float) -> float:
    return get_next_tick(
        get_time(), timing.TRANSIENT_RETRY_DELAY if error.is_transient else interval
    )
