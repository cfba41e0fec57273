"""`Lease` and `AsyncLease`: the application's handle on a held lock."""

import asyncio
import inspect
from collections.abc import Callable
from types import TracebackType
from typing import Self

from lockframework.engine.async_driver import run_async
from lockframework.engine.resources import ProcessResources
from lockframework.engine.sync_driver import run_sync
from lockframework.operations.effects import Operation
from lockframework.operations.release import release_lease
from lockframework.operations.renew import renew_lease
from lockframework.operations.scope_exit import exit_scope
from lockframework.state.lease_state import LeaseState, LeaseStatus
from lockframework.state.options import parse_ttl
from lockframework.state.scopes import open_scope
from lockframework.util.clock import get_time
from lockframework.util.durations import Duration

_callback_tasks: set[asyncio.Task[None]] = set()  # An event loop references its tasks only weakly.


class BaseLease:
    """The members of `Lease` and `AsyncLease` that send no request to Redis."""

    __slots__ = ("__weakref__", "_resources", "_state")

    def __init__(self, resources: ProcessResources, state: LeaseState) -> None:
        self._resources = resources
        self._state = state

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} fence={self.fence} held={self.held}>"

    @property
    def name(self) -> str:
        """The lock's name."""
        return self._state.name

    @property
    def token(self) -> str:
        """The secret with which any process can release this lease. Keep it out of logs."""
        return f"{self._state.id.decode()}:{self._state.fence}"

    @property
    def fence(self) -> int:
        """A number that is higher than the fence of every earlier grant of this lock."""
        return self._state.fence

    @property
    def held(self) -> bool:
        """Whether the lease is valid, by the local clock. Once it is False, it stays False.

        Reading it after the lease has expired reports the loss to `on_lost` and the listeners.
        """
        return self._state.is_held()

    @property
    def time_left(self) -> float:
        """Seconds until the lease expires if no further renewal succeeds, or 0 if it has ended.

        Reading it after the lease has expired reports the loss, as reading `held` does.
        """
        return max(self._state.expires_at - get_time(), 0.0) if self._state.is_held() else 0.0

    def check(self) -> None:
        """Verify, by the local clock, that the lease is held.

        Raises:
            LockLost: The lease was lost, released or detached.
        """
        if not self._state.is_held():
            raise self._state.create_lost_error()

    def detach(self) -> str:
        """Stop renewing the lease without releasing it. It then expires after its ttl.

        Returns:
            The token, which any process can pass to the service's `release`.

        Raises:
            LockLost: The lease was lost, released or detached.
        """
        if not (self._state.is_held() and self._state.mark_ended(LeaseStatus.DETACHED)):
            raise self._state.create_lost_error()
        return self.token

    def _renew_lease(self, ttl: Duration | None) -> Operation[None]:
        return renew_lease(self._state, self._state.options.ttl if ttl is None else parse_ttl(ttl))

    def _release_lease(self) -> Operation[None]:
        yield from release_lease(self._resources.registry, self._state)
        if self._state.get_loss_reason():
            raise self._state.create_lost_error()


class Lease(BaseLease):
    """A held lock from `LockService`. Any thread may use or release it.

    It is renewed in the background while the application keeps a reference to it. As a context
    manager, it is released at the end of the `with` block.
    """

    __slots__ = ()

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Register a callback for the loss of this lease.

        Args:
            callback: Is called once, on a background thread, if the lease is or becomes lost.

        Raises:
            TypeError: `callback` is a coroutine function.
        """
        reject_coroutine_function(callback, "callback")
        self._state.add_loss_callback(callback)

    def renew(self, ttl: Duration | None = None) -> None:
        """Make the lease last at least `ttl` from now, but no longer than its `max_hold`.

        Args:
            ttl: Seconds or a timedelta. None selects the ttl that the lease was acquired with.

        Raises:
            LockLost: The lease was lost, released or detached.
            LockUnavailable: Redis did not confirm the renewal. The lease may still be held.
        """
        run_sync(self._renew_lease(ttl), self._resources.sync_transport)

    def release(self) -> None:
        """Release the lock. A second call does nothing.

        If Redis is unavailable, the release continues in the background and the call returns.

        Raises:
            LockLost: The lease was lost before this call.
        """
        run_sync(self._release_lease(), self._resources.sync_transport)

    def __enter__(self) -> Self:
        open_scope(self, self._state, context_manager=self)
        return self

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        operation = exit_scope(self._resources.registry, self._state, self, error)
        run_sync(operation, self._resources.sync_transport)


class AsyncLease(BaseLease):
    """A held lock from `AsyncLockService`. Any task, on any event loop, may use or release it.

    It is renewed in the background while the application keeps a reference to it. As a context
    manager, it is released at the end of the `async with` block.
    """

    __slots__ = ()

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Register a callback for the loss of this lease.

        Args:
            callback: Is called once, on the current event loop, if the lease is or becomes lost.
                It may be a coroutine function, or a task's `cancel` method.
        """
        loop = asyncio.get_running_loop()

        async def run_callback() -> None:
            if inspect.isawaitable(result := callback()):
                await result

        def start_task() -> None:
            _callback_tasks.add(task := loop.create_task(run_callback()))
            task.add_done_callback(_callback_tasks.discard)

        def forward_to_loop() -> None:
            if loop.is_closed():
                asyncio.run(run_callback())
            else:
                loop.call_soon_threadsafe(start_task)

        self._state.add_loss_callback(forward_to_loop)

    async def renew(self, ttl: Duration | None = None) -> None:
        """Make the lease last at least `ttl` from now, but no longer than its `max_hold`.

        Args:
            ttl: Seconds or a timedelta. None selects the ttl that the lease was acquired with.

        Raises:
            LockLost: The lease was lost, released or detached.
            LockUnavailable: Redis did not confirm the renewal. The lease may still be held.
        """
        transport = self._resources.async_transports.get_current_transport()
        await run_async(self._renew_lease(ttl), transport)

    async def release(self) -> None:
        """Release the lock. A second call does nothing.

        If Redis is unavailable, the release continues in the background and the call returns.

        Raises:
            LockLost: The lease was lost before this call.
        """
        transport = self._resources.async_transports.get_current_transport()
        await run_async(self._release_lease(), transport)

    async def __aenter__(self) -> Self:
        open_scope(self, self._state, context_manager=self)
        return self

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        transport = self._resources.async_transports.get_current_transport()
        await run_async(exit_scope(self._resources.registry, self._state, self, error), transport)


def reject_coroutine_function(callback: object, parameter_name: str) -> None:
    """Raise TypeError if `callback`, which the blocking service would call, must be awaited."""
    if inspect.iscoroutinefunction(callback):
        raise TypeError(
            f"{parameter_name}={getattr(callback, '__qualname__', callback)} is a coroutine "
            "function, which LockService cannot await; use the container's async_locks"
        )
