"""`AsyncLockService`. `service.py` runs the same operations with the blocking driver."""

from collections.abc import Callable, Iterable
from typing import Unpack

from lockframework.engine.async_driver import run_async
from lockframework.locks.base_service import BaseLockService
from lockframework.locks.context_managers import (
    AsyncLockContextManager,
    AsyncMultiLockContextManager,
)
from lockframework.locks.election import AsyncCandidate
from lockframework.locks.lease import AsyncLease
from lockframework.locks.signatures import expand_options
from lockframework.operations.health import Health, check_health
from lockframework.operations.inspection import inspect_lock, revoke_leases
from lockframework.operations.release import release_by_token
from lockframework.protocol.lock_info import Holder, LockInfo
from lockframework.protocol.modes import EXCLUSIVE_MODE, READ_MODE, encode_semaphore_mode
from lockframework.state.options import AcquireArguments, LockArguments
from lockframework.util.durations import Duration


class AsyncLockService(BaseLockService):
    """Locks for asyncio. The container's `async_locks` provider returns it.

    It works on any number of event loops, and its context managers need `async with`. An invalid
    argument raises ValueError or TypeError before any request.
    """

    @expand_options()
    def lock(self, name: str, **options: Unpack[LockArguments]) -> AsyncLockContextManager:
        """Return a context manager that holds the exclusive lock `name`.

        Args:
            name: 1 to 1,024 bytes of text that does not start with `__lf`.
            **options: See `LockArguments`: `wait`, `ttl`, `renew`, `max_hold` and `hold_at_least`.

        Returns:
            A context manager that yields the lease. A nested block on `name` re-enters it.

        Raises:
            LockTimeout: On entry, if the lock is busy until `wait` expires.
            LockUnavailable: On entry, if Redis is unavailable until `wait` expires.
            LockLost: On exit, if the lease was lost and the block raised no exception of its own.
        """
        lock_options = self._policies.resolve_options(name, options, EXCLUSIVE_MODE)
        return AsyncLockContextManager(self._engine, name, lock_options)

    @expand_options()
    def read(self, name: str, **options: Unpack[LockArguments]) -> AsyncLockContextManager:
        """Return a context manager that holds a read lock. `lock(name)` is its write lock.

        Args:
            name: The lock's name.
            **options: See `LockArguments`: `wait`, `ttl`, `renew`, `max_hold` and `hold_at_least`.

        Returns:
            A context manager that yields the lease, and raises the same errors as `lock`.
        """
        lock_options = self._policies.resolve_options(name, options, READ_MODE)
        return AsyncLockContextManager(self._engine, name, lock_options)

    @expand_options()
    def semaphore(
        self, name: str, limit: int, **options: Unpack[LockArguments]
    ) -> AsyncLockContextManager:
        """Return a context manager that holds one permit of a semaphore.

        Args:
            name: The semaphore's name.
            limit: The number of permits. All holders must pass the same value.
            **options: See `LockArguments`: `wait`, `ttl`, `renew`, `max_hold` and `hold_at_least`.

        Returns:
            A context manager that yields the lease, and raises the same errors as `lock`.

        Raises:
            ValueError: On entry, if the current holders passed another `limit`.
        """
        lock_options = self._policies.resolve_options(name, options, encode_semaphore_mode(limit))
        return AsyncLockContextManager(self._engine, name, lock_options)

    @expand_options()
    def lock_all(
        self, names: Iterable[str], **options: Unpack[AcquireArguments]
    ) -> AsyncMultiLockContextManager:
        """Return a context manager that holds all of the locks `names`, or none of them.

        Args:
            names: At least one name. They are acquired in sorted order, within one `wait`.
            **options: See `AcquireArguments`: the options of `lock`, plus `shared` and `limit`.

        Returns:
            A context manager that yields the leases by name, and raises the same errors as `lock`.
        """
        return AsyncMultiLockContextManager(
            self._engine, self._resolve_options_by_name(names, options)
        )

    @expand_options()
    async def acquire(self, name: str, **options: Unpack[AcquireArguments]) -> AsyncLease:
        """Acquire a lease that the caller must release. It never re-enters an enclosing block.

        Args:
            name: The lock's name.
            **options: See `AcquireArguments`: the options of `lock`, plus `shared` and `limit`.

        Returns:
            The lease. It is renewed only while the application keeps a reference to it.

        Raises:
            LockTimeout: The lock was busy until `wait` expired.
            LockUnavailable: Redis was unavailable until `wait` expired.
        """
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        acquisition = self._create_acquisition(resources, name, options)
        operation = self._try_acquire_lease(
            resources, transport.subscriptions, AsyncLease, acquisition
        )
        return self._require_lease(await run_async(operation, transport), acquisition)

    @expand_options(wait=0)
    async def try_acquire(
        self, name: str, **options: Unpack[AcquireArguments]
    ) -> AsyncLease | None:
        """Acquire a lease as `acquire` does, but return None if the lock is busy.

        Args:
            name: The lock's name.
            **options: The options of `acquire`. The default of `wait` is 0.

        Returns:
            The lease, or None if the lock was busy until `wait` expired.

        Raises:
            LockUnavailable: Redis was unavailable until `wait` expired.
        """
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        acquisition = self._create_acquisition(resources, name, {"wait": 0, **options})
        operation = self._try_acquire_lease(
            resources, transport.subscriptions, AsyncLease, acquisition
        )
        return await run_async(operation, transport)

    async def release(self, name: str, token: str) -> bool:
        """Release a lease by its token, from any process.

        Args:
            name: The lock's name.
            token: The lease's `token`, or the result of its `detach()`.

        Returns:
            False if the lease had already ended.

        Raises:
            LockUnavailable: Redis was unavailable.
        """
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        return await run_async(release_by_token(resources.registry, name, token), transport)

    async def inspect(self, name: str) -> LockInfo:
        """Return the current holders and waiters of a lock.

        Args:
            name: The lock's name.

        Raises:
            LockUnavailable: Redis was unavailable.
        """
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        return await run_async(inspect_lock(resources.context, name), transport)

    async def force_release(
        self, name: str, now: bool = False, *, holders: Iterable[Holder] | None = None
    ) -> bool:
        """Revoke the leases on a lock: Redis rejects their renewals, so that they expire.

        Args:
            name: The lock's name.
            now: If True, free the lock at once, although its holders may still be running.
            holders: The holders to revoke, from `inspect`. None selects all current holders.

        Returns:
            False if there was no lease to revoke.

        Raises:
            LockUnavailable: Redis was unavailable.
        """
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        return await run_async(revoke_leases(resources.context, name, now, holders), transport)

    def campaign(
        self,
        name: str,
        *,
        on_elected: Callable[[AsyncLease], object] | None = None,
        on_revoked: Callable[[], object] | None = None,
        ttl: Duration | None = None,
    ) -> AsyncCandidate:
        """Join the leader election `name`, in a new task, until the candidate is stopped.

        Args:
            name: The name of the exclusive lock that the leader holds.
            on_elected: Is called with the lease when this candidate becomes the leader.
            on_revoked: Is called when it stops being the leader, before the lock is handed over.
            ttl: How long a crashed leader blocks the election, as seconds or a timedelta.

        Returns:
            The running candidate. It awaits a callback that is a coroutine function.
        """
        options = self._resolve_campaign_options(name, ttl)
        return AsyncCandidate(self._engine.get_resources(), name, options, on_elected, on_revoked)

    async def leader(self, name: str) -> Holder | None:
        """Return the current leader of an election, or None if there is none.

        Args:
            name: The name that the candidates passed to `campaign`.

        Raises:
            LockUnavailable: Redis was unavailable.
        """
        lock_info = await self.inspect(name)
        return next(iter(lock_info.holders), None)

    async def health(self) -> Health:
        """Acquire and release a temporary lock on each primary, as a readiness probe.

        Returns:
            The result, which is false and names the problem if Redis is unavailable.
        """
        resources = self._engine.get_resources()
        transport = resources.async_transports.get_current_transport()
        operation = check_health(resources.registry, resources.router.topology, self._policies)
        return await run_async(operation, transport)
