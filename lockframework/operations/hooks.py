"""The points at which the pytest plugin injects faults. No hooks are installed in production."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from lockframework.state.acquisition import Acquisition
from lockframework.state.lease_state import LeaseState


class LockHooks(Protocol):
    """Is called for the locks of every container in the process."""

    def handle_busy_lock(self, acquisition: Acquisition) -> None:
        """React to a reply that shows another holder. It may cancel `acquisition`."""

    def handle_acquired_lease(self, lease_state: LeaseState) -> None:
        """React just before the application receives a lease. It may mark the lease as lost."""


installed_hooks: list[LockHooks] = []


@contextmanager
def install_hooks(hooks: LockHooks) -> Iterator[None]:
    """Install `hooks` for the duration of the `with` block."""
    installed_hooks.append(hooks)
    try:
        yield
    finally:
        installed_hooks.remove(hooks)
