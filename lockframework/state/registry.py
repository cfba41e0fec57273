"""Per-process registry of pending acquisitions, active leases and pending releases.

Caller threads and event loops add and remove entries. The background scheduler reads them to send
heartbeats, renewals and release retries.

The registry uses no mutex, because signal handlers and finalizers also modify it. Each mutation
must be a single dict or set operation, and readers must iterate over a copy.
"""

from dataclasses import dataclass

from lockframework.protocol.requests import ReleaseRequest
from lockframework.state.acquisition import Acquisition
from lockframework.state.campaign_state import CampaignState
from lockframework.state.context import ProcessContext
from lockframework.state.lease_state import ActiveLeases, LeaseState
from lockframework.util import timing
from lockframework.util.clock import get_time


@dataclass(eq=False, slots=True)
class PendingRelease:
    """A release or cancellation that no caller waits for. It is retried until `expires_at`."""

    request: ReleaseRequest
    expires_at: float
    next_attempt_at: float = 0.0


class LockRegistry:
    """The unfinished work of one container in one process.

    Attributes:
        acquisitions: The running acquire calls, by id.
        is_closing: Whether the container is shut down, so that acquire calls must fail.
    """

    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        self.acquisitions: dict[bytes, Acquisition] = {}
        self.active_leases: ActiveLeases = {}
        self.pending_releases: set[PendingRelease] = set()
        self.campaigns: set[CampaignState] = set()
        self.is_closing = False

    def list_acquisitions(self) -> list[Acquisition]:
        """Return the running acquire calls."""
        return list(self.acquisitions.copy().values())

    def list_leases(self) -> list[LeaseState]:
        """Return the active leases that the application still references."""
        entries = self.active_leases.copy().values()
        return [lease_state for state_ref, _ in entries if (lease_state := state_ref())]

    def find_lease(self, name: str, acquisition_id: bytes) -> LeaseState | None:
        """Return the active lease on `name` with this id, if this process has it."""
        state_ref, lease_name = self.active_leases.get(acquisition_id, (None, None))
        return state_ref() if state_ref and lease_name == name else None

    def schedule_all_renewals(self) -> None:
        """Renew every lease now, to find out which have survived a restart or failover."""
        self.context.verification_requested_at = get_time()
        for lease_state in self.list_leases():
            lease_state.next_renewal_at = 0.0
        self.context.scheduler_queue.schedule_wakeup(0.0)

    def schedule_release(self, request: ReleaseRequest, ttl: float) -> None:
        """Send `request` in the background, with retries for `ttl` plus MAX_REQUEST_DELAY."""
        expires_at = get_time() + ttl + timing.MAX_REQUEST_DELAY
        self.pending_releases.add(PendingRelease(request, expires_at))
        self.context.scheduler_queue.schedule_wakeup(0.0)
