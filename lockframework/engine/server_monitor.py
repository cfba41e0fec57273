"""The periodic work that detects a restart, a failover, a flush or a broken subscription."""

import math
from collections.abc import Iterator

from lockframework.operations.background_tasks import BackgroundTask
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import ProbeRequest
from lockframework.state.acquisition import Acquisition, AcquisitionState
from lockframework.state.registry import LockRegistry
from lockframework.transport.router import ServerRouter
from lockframework.transport.server import Server
from lockframework.util import timing
from lockframework.util.clock import get_next_tick, get_time
from lockframework.util.log import logger

# A single failure can be a race with a reconnect, or a message that is still in transit.
_MAX_PROBE_FAILURE_COUNT = 3


class ServerMonitor:
    """Decides when the servers are checked. It runs on the scheduler's thread, and does no I/O.

    Attributes:
        next_check_at: The time of the next check, or infinity while the process uses no lock.
    """

    def __init__(self, registry: LockRegistry, router: ServerRouter) -> None:
        self.next_check_at = math.inf
        self._registry = registry
        self._router = router
        self._last_max_fence = 0
        self._last_grant_seen_at = -math.inf

    def collect_due_checks(self) -> dict[Server, list[BackgroundTask]]:
        """Return the servers to check now, each with the tests of its subscriptions."""
        now = get_time()
        if now < self.next_check_at < math.inf:
            return {}
        if not self._is_process_active(now):
            self.next_check_at = math.inf
            return {}
        # Heartbeats are on the same ticks, so a check precedes any grant that a heartbeat makes.
        self.next_check_at = get_next_tick(now, timing.CHECK_INTERVAL)
        servers = self._router.list_used_primaries()
        for server in servers:
            state = server.state
            is_check_overdue = now > state.checked_at + timing.MAX_CHECK_AGE
            is_suspect = is_check_overdue or state.is_replacement_suspected()
            server.request_confirmation(
                timing.SUSPECT_CONFIRMATION_INTERVAL if is_suspect else timing.CONFIRMATION_INTERVAL
            )
        return {server: list(self._collect_probes(server, now)) for server in servers}

    def _is_process_active(self, now: float) -> bool:
        registry = self._registry
        if registry.context.max_fence != self._last_max_fence:
            self._last_max_fence, self._last_grant_seen_at = registry.context.max_fence, now
        has_recent_grant = now < self._last_grant_seen_at + timing.IDLE_CHECK_DURATION
        return bool(registry.active_leases or registry.acquisitions or has_recent_grant)

    def _collect_probes(self, server: Server, now: float) -> Iterator[BackgroundTask]:
        """Test each connection to `server` on which a waiter has waited for a whole interval."""
        waiter_by_transport: dict[bytes, Acquisition] = {}
        for waiter in self._registry.list_acquisitions():
            subscription = waiter.subscription
            is_subscribed = subscription.channel and subscription.server_address == server.address
            # A thread that is retrying a request does not read its subscription.
            is_read = waiter.state is AcquisitionState.WAITING or subscription.loop
            if is_subscribed and is_read and now > waiter.started_at + timing.CHECK_INTERVAL:
                waiter_by_transport.setdefault(subscription.transport_id, waiter)
        return (_ProbeTask(server, waiter) for waiter in waiter_by_transport.values())


class _ProbeTask:
    """Detects a subscription that is half-open, or that a proxy hides from the scripts."""

    def __init__(self, server: Server, waiter: Acquisition) -> None:
        self._server = server
        self._keys = waiter.keys
        self._subscription = waiter.subscription

    def build_request(self) -> ProbeRequest:
        self._subscription.record_sent_probe()
        timeout = self._server.context.short_request_timeout
        return ProbeRequest(self._keys, timeout, self._subscription.channel)

    def handle_reply(self, subscriber_count: int | None) -> None:
        subscription, server = self._subscription, self._server
        if subscriber_count is None:  # This user may not publish, so the test shows nothing.
            subscription.unanswered_probe_count = 0
            return
        subscription.unseen_probe_count = (
            0 if subscriber_count else subscription.unseen_probe_count + 1
        )
        failure_count = max(subscription.unanswered_probe_count, subscription.unseen_probe_count)
        if failure_count >= _MAX_PROBE_FAILURE_COUNT and get_time() > server.polling_until:
            server.polling_until = get_time() + timing.POLLING_FALLBACK_DURATION
            server.disconnect_all()
            logger.info("A subscription to %s failed its test, so waiters poll", server)

    def handle_error(self, error: AttemptError) -> None:
        self._subscription.unanswered_probe_count = 0
