"""Holders and contenders of every kind of lock, and a sampler that detects conflicting leases."""

import threading
import time
from collections import defaultdict

from lockframework import LockTimeout, LockUnavailable
from tests.contract.lock_kinds import LOCK_KINDS, AcquireMode, LockKind
from tests.support import wait_until
from tests.support.threads import run_in_thread

KINDS = LOCK_KINDS | {"write_read": LockKind(AcquireMode(), AcquireMode(shared=True))}
# After a proved data loss, a client is granted nothing for its own ttl, so a contender that must
# be granted needs a short one. Holders keep the default, so that they cannot pass by expiring.
CONTENDER_TTL = "3s"
_SAMPLE_INTERVAL = 0.005
_RESULT_TIMEOUT = 20


class Contention:
    """A context manager that acquires locks, and samples `held` on all of their leases.

    Each method takes one lock service per runtime, and uses one lock per service and kind. The
    `group` argument is the start of the lock names. A sample is taken at each grant, and
    periodically.
    """

    def __init__(self):
        self._grants = []
        self._context_managers = []
        self._conflicting_names = set()
        self._stop_requested = threading.Event()
        self._sampler = threading.Thread(target=self._sample_until_stopped, daemon=True)

    def __enter__(self):
        self._sampler.start()
        return self

    def __exit__(self, *exc_info):
        self._stop_requested.set()
        self._sampler.join()

    def hold_locks(self, services, group="", **options):
        """Acquire every lock, and every permit of each semaphore. Return the leases."""
        requests = [
            run_in_thread(self._acquire_lease, locks, name, kind.client_mode, options)
            for locks, name, kind in _list_locks(services, group)
            for _ in range(1 + kind.reserved_permit_count)
        ]
        return get_results(requests)

    def request_locks(self, services, group="", **options):
        """Start an acquire that conflicts with each lock's holders. Return futures of leases."""
        return [
            run_in_thread(self._acquire_lease, locks, name, kind.other_mode, options)
            for locks, name, kind in _list_locks(services, group)
        ]

    def enqueue_waiters(self, services, group="", **options):
        """Call `request_locks`, and wait until every request is in its lock's queue."""
        requests = self.request_locks(services, group, **options)
        for locks, name, _ in _list_locks(services, group):
            wait_until(lambda locks=locks, name=name: locks.inspect(name).queue)
        return requests

    def track_lease(self, lease, mode=None):
        """Include `lease`, which is exclusive unless `mode` is given, in the samples."""
        self._grants.append((lease, mode or AcquireMode()))
        self._take_sample()
        return lease

    def assert_no_conflict(self):
        assert not self._conflicting_names, f"two holders: {sorted(self._conflicting_names)}"

    def assert_no_conflict_after(self, requests):
        """Wait until `requests` end in any way, and assert that no sample had a conflict."""
        wait_until(
            lambda: self._conflicting_names or all(request.done() for request in requests),
            _RESULT_TIMEOUT,
        )
        self.assert_no_conflict()

    def assert_granted(self, requests):
        """Assert that all `requests` succeed, and that no sample had a conflict. Return leases."""
        self.assert_no_conflict_after(requests)
        return get_results(requests)

    def assert_not_granted(self, requests):
        """Assert that all `requests` fail at their deadline, and that no sample had a conflict."""
        self.assert_no_conflict_after(requests)
        errors = [request.exception() for request in requests]
        assert all(isinstance(error, LockTimeout | LockUnavailable) for error in errors), errors

    def _acquire_lease(self, locks, name, mode, options):
        if not mode.uses_lock_all:
            return self.track_lease(locks.acquire(name, **mode.acquire_options, **options), mode)
        context_manager = mode.create_context_manager(locks, name, **options)
        self._context_managers.append(context_manager)  # The reference keeps its leases renewed.
        return self.track_lease(context_manager.__enter__()[name], mode)

    def _sample_until_stopped(self):
        while not self._stop_requested.wait(_SAMPLE_INTERVAL):
            self._take_sample()

    def _take_sample(self):
        # The list is copied first, so all the leases that are still held overlapped at that time.
        modes_by_name = defaultdict(list)
        for lease, mode in self._grants.copy():
            if lease.held:
                modes_by_name[lease.name].append(mode)
        for name, modes in modes_by_name.items():
            if len(modes) > (modes[0].limit or 1) and not all(mode.shared for mode in modes):
                self._conflicting_names.add(name)


def open_background_connections(services):
    """Wait for a background renewal by each service, and return `services`.

    Otherwise the first renewal or check after a fault opens a connection, which reveals a moved
    address sooner than a long-running process would learn of it.
    """
    leases = [locks.acquire("renewed", ttl=1, shared=True) for locks in services]
    expires_at = time.monotonic() + 1
    wait_until(lambda: time.monotonic() + min(lease.time_left for lease in leases) > expires_at)
    release_leases(leases)
    return services


def get_results(requests):
    return [request.result(_RESULT_TIMEOUT) for request in requests]


def count_held(leases):
    return sum(lease.held for lease in leases)


def release_leases(leases):
    for lease in leases:
        lease.release()


def _list_locks(services, group):
    return [
        (locks, f"{group}lock:{index}:{kind_name}", kind)
        for index, locks in enumerate(services)
        for kind_name, kind in KINDS.items()
    ]
