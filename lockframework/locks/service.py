"""`LockService` and `AsyncLockService`: each call hands the same steps to its own driver."""

import math
from collections.abc import Callable, Iterable
from typing import TypedDict, Unpack

from lockframework.locks.context_managers import AsyncLockContextManager, LockContextManager
from lockframework.locks.front import BaseLockService
from lockframework.locks.health import Health, check_health
from lockframework.locks.leader import AsyncCandidate, Candidate
from lockframework.locks.lease import AsyncLease, Lease, refuse_coroutines
from lockframework.operations import inspection
from lockframework.operations.acquire_all import take, try_acquire_lease
from lockframework.operations.inspection import Holder, LockInfo
from lockframework.operations.release import release_token
from lockframework.state.acquisition import Acquisition
from lockframework.util.durations import Duration


class Options(TypedDict, total=False):
    """`shared=True` asks for a read lock, and `limit=` for a semaphore's permit."""

    renew: bool
    max_hold: Duration | None
    hold_at_least: Duration
    shared: bool
    limit: int | None


class LockService(BaseLockService[LockContextManager[Lease], LockContextManager[dict[str, Lease]]]):
    """Locks for threads. Every call raises LockUnavailable if Redis gives no safe answer."""

    _block = LockContextManager

    def acquire(
        self,
        name: str,
        *,
        wait: Duration | None = None,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> Lease:
        """A lease without a block; it never re-enters. Raises LockTimeout."""
        driver = self._engine.runtime().blocking
        acquisition = Acquisition(driver.registry, name, self._terms(name, wait, ttl, **options))
        return driver.run(take(driver, Lease, acquisition))

    def try_acquire(
        self,
        name: str,
        *,
        wait: Duration | None = 0,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> Lease | None:
        """None means busy, never that Redis is down."""
        driver = self._engine.runtime().blocking
        acquisition = Acquisition(driver.registry, name, self._terms(name, wait, ttl, **options))
        return driver.run(try_acquire_lease(driver, Lease, acquisition))

    def release(self, name: str, token: str) -> bool:
        """Releases by token, from any process. False if that lease had already ended."""
        driver = self._engine.runtime().blocking
        return driver.run(release_token(driver.registry, name, token))

    def inspect(self, name: str) -> LockInfo:
        driver = self._engine.runtime().blocking
        return driver.run(inspection.inspect(driver.registry, name))

    def force_release(
        self, name: str, now: bool = False, *, holders: Iterable[Holder] | None = None
    ) -> bool:
        """Refuses the holders' renewals, so that their leases run out. False if there are none.

        `now=True` frees the lock at once, while they may still be running. `holders`, from
        `inspect`, spares any that have come since.
        """
        driver = self._engine.runtime().blocking
        return driver.run(inspection.force_release(driver.registry, name, now, holders))

    def campaign(
        self,
        name: str,
        *,
        on_elected: Callable[[Lease], object] | None = None,
        on_revoked: Callable[[], object] | None = None,
        ttl: Duration | None = None,
    ) -> Candidate:
        """Stands for leader on a background thread, until the candidate is stopped."""
        refuse_coroutines(on_elected, on_revoked)
        terms = self._terms(name, math.inf, ttl, max_hold=math.inf)
        return Candidate(self._engine.runtime().blocking, name, terms, on_elected, on_revoked)

    def leader(self, name: str) -> Holder | None:
        return next(iter(self.inspect(name).holders), None)

    def health(self) -> Health:
        """For a readiness probe: takes and frees a lock of its own on each primary."""
        driver = self._engine.runtime().blocking
        return driver.run(check_health(driver, self._terms("health", wait=0, ttl=1)))


class AsyncLockService(
    BaseLockService[
        AsyncLockContextManager[AsyncLease], AsyncLockContextManager[dict[str, AsyncLease]]
    ]
):
    """Locks for asyncio, on any number of event loops. `LockService` describes each call."""

    _block = AsyncLockContextManager

    async def acquire(
        self,
        name: str,
        *,
        wait: Duration | None = None,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> AsyncLease:
        driver = self._engine.runtime().loops.current()
        acquisition = Acquisition(driver.registry, name, self._terms(name, wait, ttl, **options))
        return await driver.run(take(driver, AsyncLease, acquisition))

    async def try_acquire(
        self,
        name: str,
        *,
        wait: Duration | None = 0,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> AsyncLease | None:
        driver = self._engine.runtime().loops.current()
        acquisition = Acquisition(driver.registry, name, self._terms(name, wait, ttl, **options))
        return await driver.run(try_acquire_lease(driver, AsyncLease, acquisition))

    async def release(self, name: str, token: str) -> bool:
        driver = self._engine.runtime().loops.current()
        return await driver.run(release_token(driver.registry, name, token))

    async def inspect(self, name: str) -> LockInfo:
        driver = self._engine.runtime().loops.current()
        return await driver.run(inspection.inspect(driver.registry, name))

    async def force_release(
        self, name: str, now: bool = False, *, holders: Iterable[Holder] | None = None
    ) -> bool:
        driver = self._engine.runtime().loops.current()
        return await driver.run(inspection.force_release(driver.registry, name, now, holders))

    def campaign(
        self,
        name: str,
        *,
        on_elected: Callable[[AsyncLease], object] | None = None,
        on_revoked: Callable[[], object] | None = None,
        ttl: Duration | None = None,
    ) -> AsyncCandidate:
        """Stands for leader in a task on the running loop. The callbacks may be coroutines."""
        terms = self._terms(name, math.inf, ttl, max_hold=math.inf)
        driver = self._engine.runtime().loops.current()
        return AsyncCandidate(driver, name, terms, on_elected, on_revoked)

    async def leader(self, name: str) -> Holder | None:
        return next(iter((await self.inspect(name)).holders), None)

    async def health(self) -> Health:
        driver = self._engine.runtime().loops.current()
        return await driver.run(check_health(driver, self._terms("health", wait=0, ttl=1)))
