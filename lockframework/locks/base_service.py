"""The logic that `LockService` and `AsyncLockService` share."""

import math
from collections.abc import Iterable, Mapping

from lockframework.engine.lifecycle import Engine
from lockframework.engine.resources import ProcessResources
from lockframework.locks.reentrancy import LeaseT
from lockframework.operations.acquire import acquire_lock, create_timeout_error
from lockframework.operations.effects import Operation
from lockframework.operations.hooks import installed_hooks
from lockframework.state.acquisition import Acquisition
from lockframework.state.options import LockOptions
from lockframework.transport.subscriptions import SubscriptionTable
from lockframework.util.durations import Duration


class BaseLockService:
    """Has no public method, so that each service lists all of its own with their real types."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._policies = engine.policies

    def _resolve_options_by_name(
        self, names: Iterable[str], arguments: Mapping[str, object]
    ) -> dict[str, LockOptions]:
        if isinstance(names, str | bytes):
            raise TypeError("lock_all needs a collection of names; use lock() for a single name")
        options_by_name = {name: self._policies.resolve_options(name, arguments) for name in names}
        if not options_by_name:
            raise ValueError("lock_all needs at least one name")
        return options_by_name

    def _resolve_campaign_options(self, name: str, ttl: Duration | None) -> LockOptions:
        arguments = {"wait": math.inf, "ttl": ttl, "max_hold": math.inf}
        return self._policies.resolve_options(name, arguments)

    def _create_acquisition(
        self, resources: ProcessResources, name: str, arguments: Mapping[str, object]
    ) -> Acquisition:
        return Acquisition(resources.context, name, self._policies.resolve_options(name, arguments))

    def _try_acquire_lease(
        self,
        resources: ProcessResources,
        subscriptions: SubscriptionTable,
        lease_type: type[LeaseT],
        acquisition: Acquisition,
    ) -> Operation[LeaseT | None]:
        lease_state = yield from acquire_lock(resources.registry, subscriptions, acquisition)
        if not lease_state:
            return None
        for hooks in installed_hooks:
            hooks.handle_acquired_lease(lease_state)
        return lease_type(resources, lease_state)

    def _require_lease(self, lease: LeaseT | None, acquisition: Acquisition) -> LeaseT:
        """Raise LockTimeout for None. The caller's frame must not keep the lease in a variable."""
        if not lease:
            raise create_timeout_error(acquisition)
        return lease
