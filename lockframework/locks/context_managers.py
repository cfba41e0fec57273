"""The context managers that `lock`, `read`, `semaphore` and `lock_all` return."""

from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Generic

from lockframework.engine.async_driver import run_async
from lockframework.engine.lifecycle import Engine
from lockframework.engine.resources import ProcessResources
from lockframework.engine.sync_driver import run_sync
from lockframework.locks.lease import AsyncLease, Lease
from lockframework.locks.reentrancy import LeaseT, find_reentrant_lease
from lockframework.operations.acquire import acquire_lock, create_timeout_error
from lockframework.operations.acquire_all import acquire_all_locks
from lockframework.operations.effects import Operation
from lockframework.operations.hooks import installed_hooks
from lockframework.operations.scope_exit import abort_scope, exit_all_scopes, exit_scope
from lockframework.state.acquisition import Acquisition
from lockframework.state.lease_state import LeaseState
from lockframework.state.options import LockOptions
from lockframework.state.scopes import open_scope
from lockframework.transport.subscriptions import SubscriptionTable

_IN_USE_MESSAGE = "This context manager is already in use: call the service for each `with`"


class _SingleLock(Generic[LeaseT]):
    """The operations that enter and exit a block on one lock."""

    def __init__(self, engine: Engine, name: str, options: LockOptions) -> None:
        self._engine = engine
        self._name = name
        self._options = options
        self._resources: ProcessResources | None = None  # It is set while the block is in use.
        # A scope references its lease only weakly, so this keeps the lease alive.
        self._entered_lease: tuple[LeaseT, LeaseState] | None = None

    def _enter_block(
        self,
        resources: ProcessResources,
        subscriptions: SubscriptionTable,
        lease_type: type[LeaseT],
    ) -> Operation[LeaseT]:
        if self._resources:
            raise RuntimeError(_IN_USE_MESSAGE)
        context, registry, options = resources.context, resources.registry, self._options
        try:
            self._resources = resources
            self._entered_lease = find_reentrant_lease(
                context, lease_type, self._name, options.mode
            )
            if not self._entered_lease:
                acquisition = Acquisition(context, self._name, options)
                new_state = yield from acquire_lock(registry, subscriptions, acquisition)
                if not new_state:
                    raise create_timeout_error(acquisition)
                self._entered_lease = lease_type(resources, new_state), new_state
            lease, lease_state = self._entered_lease
            open_scope(lease, lease_state, self)
            for hooks in installed_hooks:
                hooks.handle_acquired_lease(lease_state)
            return lease
        except BaseException:
            entered_lease, self._entered_lease, self._resources = self._entered_lease, None, None
            if entered_lease:
                abort_scope(registry, entered_lease[1], self)
            raise

    def _prepare_exit_operation(
        self, error: BaseException | None
    ) -> tuple[ProcessResources, Operation[object]]:
        """Return the resources that the block was entered with, and the operation that exits it."""
        resources, entered_lease = self._resources, self._entered_lease
        assert resources and entered_lease
        self._entered_lease = self._resources = None
        return resources, exit_scope(resources.registry, entered_lease[1], self, error)


class _MultiLock(Generic[LeaseT]):
    """The operations that enter and exit a block on several locks."""

    def __init__(self, engine: Engine, options_by_name: Mapping[str, LockOptions]) -> None:
        self._engine = engine
        self._options_by_name = options_by_name
        self._resources: ProcessResources | None = None  # It is set while the block is in use.
        self._lease_states: dict[str, LeaseState] = {}
        self._leases: dict[str, LeaseT] = {}  # A scope references its lease only weakly.

    def _enter_block(
        self,
        resources: ProcessResources,
        subscriptions: SubscriptionTable,
        lease_type: type[LeaseT],
    ) -> Operation[dict[str, LeaseT]]:
        if self._resources:
            raise RuntimeError(_IN_USE_MESSAGE)
        try:
            self._resources = resources
            enclosing_states, enclosing_leases = {}, {}
            for name, options in self._options_by_name.items():
                if found := find_reentrant_lease(resources.context, lease_type, name, options.mode):
                    enclosing_leases[found[1]], enclosing_states[name] = found
            self._lease_states = yield from acquire_all_locks(
                resources.registry, subscriptions, self._options_by_name, enclosing_states
            )
            for name, lease_state in self._lease_states.items():
                lease = enclosing_leases.get(lease_state) or lease_type(resources, lease_state)
                self._leases[name] = lease
                open_scope(lease, lease_state, self)
                for hooks in installed_hooks:
                    hooks.handle_acquired_lease(lease_state)
            return dict(self._leases)
        except BaseException:
            for lease_state in self._reset():
                abort_scope(resources.registry, lease_state, self)
            raise

    def _prepare_exit_operation(
        self, error: BaseException | None
    ) -> tuple[ProcessResources, Operation[object]]:
        """Return the resources that the block was entered with, and the operation that exits it."""
        resources = self._resources
        assert resources
        return resources, exit_all_scopes(resources.registry, self._reset(), self, error)

    def _reset(self) -> list[LeaseState]:
        """Make the context manager reusable, and return the leases that it had."""
        lease_states = list(self._lease_states.values())
        self._lease_states, self._leases, self._resources = {}, {}, None
        return lease_states


# The methods of these two classes are hidden from type checkers, which must still report the error.
class _RejectsAsyncWith:
    if not TYPE_CHECKING:

        async def __aenter__(self, *exc_info):
            raise TypeError("`async with` needs the container's async_locks, not locks")

        __aexit__ = __aenter__


class _RejectsSyncWith:
    if not TYPE_CHECKING:

        def __enter__(self, *exc_info):
            raise TypeError("async_locks needs `async with`; use the container's locks for `with`")

        __exit__ = __enter__


class LockContextManager(_SingleLock[Lease], _RejectsAsyncWith):
    """Holds one lock for the duration of a `with` block."""

    def __enter__(self) -> Lease:
        resources = self._engine.get_resources()
        transport = resources.sync_transport
        return run_sync(self._enter_block(resources, transport.subscriptions, Lease), transport)

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        resources, operation = self._prepare_exit_operation(error)
        run_sync(operation, resources.sync_transport)


class AsyncLockContextManager(_SingleLock[AsyncLease], _RejectsSyncWith):
    """Holds one lock for the duration of an `async with` block."""

    async def __aenter__(self) -> AsyncLease:
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        operation = self._enter_block(resources, transport.subscriptions, AsyncLease)
        return await run_async(operation, transport)

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        resources, operation = self._prepare_exit_operation(error)
        await run_async(operation, resources.async_transports.get_current_transport())


class MultiLockContextManager(_MultiLock[Lease], _RejectsAsyncWith):
    """Holds several locks for the duration of a `with` block."""

    def __enter__(self) -> dict[str, Lease]:
        resources = self._engine.get_resources()
        transport = resources.sync_transport
        return run_sync(self._enter_block(resources, transport.subscriptions, Lease), transport)

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        resources, operation = self._prepare_exit_operation(error)
        run_sync(operation, resources.sync_transport)


class AsyncMultiLockContextManager(_MultiLock[AsyncLease], _RejectsSyncWith):
    """Holds several locks for the duration of an `async with` block."""

    async def __aenter__(self) -> dict[str, AsyncLease]:
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        operation = self._enter_block(resources, transport.subscriptions, AsyncLease)
        return await run_async(operation, transport)

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        resources, operation = self._prepare_exit_operation(error)
        await run_async(operation, resources.async_transports.get_current_transport())
