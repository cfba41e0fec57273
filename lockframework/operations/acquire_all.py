"""Acquires several locks, all or none, under one deadline."""

from collections.abc import Mapping
from contextlib import suppress

from lockframework.errors import LockLost, LockTimeout, LockUnavailable
from lockframework.operations.acquire import acquire_lock, create_timeout_error
from lockframework.operations.effects import Operation, sleep_until
from lockframework.operations.release import release_in_background, release_lease
from lockframework.operations.renew import renew_lease
from lockframework.state.acquisition import Acquisition
from lockframework.state.lease_state import LeaseState
from lockframework.state.options import LockOptions
from lockframework.state.registry import LockRegistry
from lockframework.state.subscription import Subscription
from lockframework.util import timing
from lockframework.util.clock import get_time


def acquire_all_locks(
    registry: LockRegistry,
    subscriptions: Mapping[bytes, Subscription],
    options_by_name: Mapping[str, LockOptions],
    enclosing_leases: Mapping[str, LeaseState],
) -> Operation[dict[str, LeaseState]]:
    """Return a held lease for each name, or release the new ones and raise.

    Every caller acquires the names in sorted order, so two callers cannot deadlock. A name in
    `enclosing_leases` is re-entered. If a lease is lost before the last is granted, it starts over.
    """
    deadline = get_time() + min(options.wait for options in options_by_name.values())
    while True:
        leases: dict[str, LeaseState] = {}
        new_leases: list[LeaseState] = []
        try:
            for name, options in sorted(options_by_name.items()):
                lease_state = enclosing_leases.get(name)
                if lease_state and lease_state.get_loss_reason():
                    raise lease_state.create_lost_error()
                if not (lease_state and lease_state.is_held()):
                    acquisition = Acquisition(registry.context, name, options)
                    acquisition.deadline = max(deadline, acquisition.started_at)
                    lease_state = yield from acquire_lock(registry, subscriptions, acquisition)
                    if not lease_state:
                        raise create_timeout_error(acquisition)
                    lease_state.is_returned_to_caller = False
                    new_leases.append(lease_state)
                leases[name] = lease_state
            yield from _renew_earlier_leases(new_leases, deadline)
            lost_names = [name for name, lease_state in leases.items() if not lease_state.is_held()]
            if not lost_names:
                _mark_returned_to_caller(registry, new_leases)
                return leases
            if get_time() >= deadline:
                message = f"Locks {lost_names!r} were lost while waiting for the others"
                raise LockTimeout(message, name=lost_names[0] if len(lost_names) == 1 else None)
            yield from _release_all(registry, new_leases)
        except LockTimeout:
            yield from _release_all(registry, new_leases)
            raise
        except BaseException:
            _release_all_in_background(registry, new_leases)
            raise


def _renew_earlier_leases(leases: list[LeaseState], deadline: float) -> Operation[None]:
    """Renew the leases that may have expired or been deleted during the wait for the last one."""
    old_leases = [
        lease_state
        for lease_state in leases
        if lease_state.acquired_at < leases[-1].acquired_at - timing.RECENT_GRANT_AGE
    ]
    while old_leases:
        try:
            with suppress(LockLost):
                yield from renew_lease(old_leases[-1], old_leases[-1].options.ttl, deadline)
            old_leases.pop()
        except LockUnavailable:
            if get_time() >= deadline:
                raise
            yield sleep_until(get_time() + timing.RECENT_GRANT_AGE)


def _mark_returned_to_caller(registry: LockRegistry, leases: list[LeaseState]) -> None:
    for lease_state in leases:
        lease_state.is_returned_to_caller = True
    if registry.is_closing:  # The shutdown may already have decided to release them.
        raise LockUnavailable("Locks are unavailable: the container is shut down")


def _release_all(registry: LockRegistry, leases: list[LeaseState]) -> Operation[None]:
    is_server_reachable = True
    try:
        for lease_state in leases:
            is_server_reachable = yield from release_lease(
                registry, lease_state, is_server_reachable
            )
    except BaseException:
        _release_all_in_background(registry, leases)
        raise


def _release_all_in_background(registry: LockRegistry, leases: list[LeaseState]) -> None:
    for lease_state in leases:
        lease_state.is_returned_to_caller = False  # No code ran, so `hold_at_least` does not apply.
        release_in_background(registry, lease_state)
