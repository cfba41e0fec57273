"""The state, threads and connections of one container in one process."""

import threading
import time
from collections.abc import Callable, Sequence

from redis import CredentialProvider

from lockframework.config import Settings
from lockframework.engine.async_transports import AsyncTransportRegistry
from lockframework.engine.scheduler import BackgroundScheduler
from lockframework.events import Listener
from lockframework.operations.release import release_in_background
from lockframework.state.context import ProcessContext
from lockframework.state.lease_state import LossReason
from lockframework.state.registry import LockRegistry
from lockframework.transport.router import ServerRouter
from lockframework.transport.sync_transport import SyncTransport
from lockframework.util import timing


class ProcessResources:
    """Everything that a forked child must not share with its parent."""

    def __init__(
        self,
        settings: Settings,
        credentials: CredentialProvider | None,
        listeners: Sequence[Listener],
    ) -> None:
        self.context = ProcessContext(settings, listeners)
        self.registry = registry = LockRegistry(self.context)
        self.router = router = ServerRouter(settings, credentials, registry)
        self.sync_transport = SyncTransport(registry, router, settings.redis.pool.max_active)
        self.async_transports = AsyncTransportRegistry(registry, router)
        self._scheduler = BackgroundScheduler(registry, router, self.async_transports)

    def start(self) -> None:
        """Start the background scheduler."""
        self._scheduler.start()

    def shut_down(self, grace_period: float) -> None:
        """End all waits, give critical sections `grace_period` seconds to finish, and disconnect.

        A lease under which code may still be running is never released. It is marked as lost, and
        expires in Redis.
        """
        registry = self.registry
        registry.is_closing = True
        for campaign in registry.campaigns.copy():
            campaign.request_stop()
        for acquisition in registry.list_acquisitions():
            acquisition.cancel()
        _wait_while(self._has_critical_section_on_other_thread, grace_period)
        for lease_state in registry.list_leases():
            if lease_state.is_returned_to_caller:
                lease_state.mark_lost(LossReason.SHUT_DOWN)
            else:
                release_in_background(registry, lease_state)
        for acquisition in registry.list_acquisitions():
            registry.schedule_release(acquisition.build_cancel_request(), acquisition.options.ttl)
        self.wait_for_pending_releases()
        self._scheduler.stop()
        self.sync_transport.close()
        self.async_transports.close()
        self.router.topology.close()

    def wait_for_pending_releases(self) -> None:
        """Block until the background releases are done, or for PENDING_RELEASE_TIMEOUT."""
        _wait_while(lambda: bool(self.registry.pending_releases), timing.PENDING_RELEASE_TIMEOUT)

    def invalidate_after_fork(self) -> None:
        """End the leases that a child inherited. It uses no mutex, whose owner may be gone."""
        self.registry.is_closing = True
        for lease_state in self.registry.list_leases():
            lease_state.mark_ended(LossReason.FORKED)
        # An open copy of a socket would keep the parent's subscription alive after its death.
        self.router.connector.close_all_sockets()

    def _has_critical_section_on_other_thread(self) -> bool:
        """Ignore the calling thread, whose critical sections cannot finish while it waits."""
        return any(
            lease_state.is_in_critical_section and lease_state.thread_id != threading.get_ident()
            for lease_state in self.registry.list_leases()
        )


def _wait_while(condition: Callable[[], bool], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while condition() and time.monotonic() < deadline:
        time.sleep(timing.SHUTDOWN_POLL_INTERVAL)
