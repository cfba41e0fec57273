"""Makes locks busy and leases lost, through a competing container and the declared hooks."""

import math
from typing import Unpack

from lockframework.container import LockContainer
from lockframework.locks.lease import Lease
from lockframework.locks.signatures import expand_options
from lockframework.protocol.keys import encode_name
from lockframework.state.acquisition import Acquisition
from lockframework.state.lease_state import LeaseState, LossReason
from lockframework.state.options import AcquireArguments


class FaultHooks:
    """The `LockHooks` of one test.

    Attributes:
        competing_service: The service of a second container, which acts as another process.
        competing_leases: Each of its leases, with the `real_wait` argument that it was taken with.
        names_to_lose: The locks whose next lease is lost before the application receives it.
    """

    def __init__(self, competing_container: LockContainer) -> None:
        self.competing_service = competing_container.locks()
        self.competing_leases: list[tuple[Lease, bool]] = []
        self.names_to_lose: set[str] = set()
        self._competing_context = competing_container.lock_engine().get_resources().context

    def handle_busy_lock(self, acquisition: Acquisition) -> None:
        """Make a finite wait for a competing lease time out at once."""
        if acquisition.deadline < math.inf and any(
            lease.name == acquisition.keys.name and lease.held and not real_wait
            for lease, real_wait in self.competing_leases
        ):
            acquisition.cancel()

    def handle_acquired_lease(self, lease_state: LeaseState) -> None:
        """Lose the lease if its name is in `names_to_lose`."""
        is_competing = lease_state.context is self._competing_context
        if lease_state.name in self.names_to_lose and not is_competing:
            self.names_to_lose.discard(lease_state.name)
            self.lose_leases(lease_state.name, [lease_state])

    def lose_leases(self, name: str, lease_states: list[LeaseState]) -> None:
        """Mark the leases as lost, and delete them from Redis."""
        fences = {lease_state.fence for lease_state in lease_states}
        all_holders = self.competing_service.inspect(name).holders
        holders = [holder for holder in all_holders if holder.fence in fences]
        for lease_state in lease_states:
            lease_state.mark_lost(LossReason.NOT_OWNER)
        self.competing_service.force_release(name, now=True, holders=holders)


class LockFaults:
    """The value of the `lock_faults` fixture. Its methods are never awaited."""

    def __init__(self, container: LockContainer, hooks: FaultHooks) -> None:
        self._engine = container.lock_engine()
        self._hooks = hooks

    @expand_options(wait=0, max_hold=math.inf)
    def hold(
        self, name: str, *, real_wait: bool = False, **options: Unpack[AcquireArguments]
    ) -> Lease:
        """Make another client hold a lock, until its lease is released or the test ends.

        Args:
            name: The lock's name.
            real_wait: If False, a wait for the lock times out at once, unless it has no timeout.
            **options: The options of `LockService.acquire`, such as `shared` and `limit`.

        Returns:
            The other client's lease.

        Raises:
            LockTimeout: The lock is already held.
        """
        options.setdefault("wait", 0)
        options.setdefault("max_hold", math.inf)
        lease = self._hooks.competing_service.acquire(name, **options)
        self._hooks.competing_leases.append((lease, real_wait))
        return lease

    def lose(self, name: str) -> None:
        """Make the container's leases on a lock lost. On return, their `held` is False.

        Args:
            name: The lock's name.

        Raises:
            AssertionError: `lock_container` holds no lease on the lock.
        """
        all_leases = self._engine.get_resources().registry.list_leases()
        if not (lease_states := [each for each in all_leases if each.name == name]):
            raise AssertionError(
                f"Lock {name!r} is not held through lock_container: "
                "if the code under test has not acquired it yet, use lose_when_taken"
            )
        self._hooks.lose_leases(name, lease_states)

    def lose_when_taken(self, name: str) -> None:
        """Make the next lease on a lock lost, just before the code that acquired it continues.

        Args:
            name: The lock's name.
        """
        encode_name(name)
        self._hooks.names_to_lose.add(name)
