"""The workloads of a worker, written once as coroutines for both runtimes.

With `SyncRuntime`, no `await` in this module suspends the coroutine.
"""

import random
import time
from contextlib import suppress

from lockframework import LockLost, LockUnavailable
from tests.chaos.history import EXCLUSIVE, SHARED, Grant

# Short enough that pauses outlast leases, and that the leases of killed workers expire soon.
SHORT_TTL = 0.6
# Longer than a failover, so that a lease that is lost in a failover is detected.
LONG_TTL = 4.0
PERMIT_LIMIT = 3
# The fraction of exclusive holders that sleep until their lease has expired, and then write.
EXPIRED_WRITER_RATIO = 0.03

# Each of these locks protects a counter of the same name. The braces test hash tag handling: in a
# Cluster, the names map to different slots.
COUNTER_LOCK_NAMES = "account:a", "account:}", "account:a{b", "account:{c}"
CONTENDED_LOCK_NAMES = *COUNTER_LOCK_NAMES, "read-write", "semaphore", "leader"

# The number of threads or tasks per worker that run each workload.
THREAD_COUNT_BY_WORKLOAD = {
    "exclusive": 1,
    "lock_all": 1,
    "read_write": 2,
    "semaphore": 2,
    "short_leases": 1,
    "leader_election": 1,
    "long_leases": 1,
}
# An event loop batches the requests of its tasks, so it can run more of them.
TASK_COUNT_BY_WORKLOAD = THREAD_COUNT_BY_WORKLOAD | {"short_leases": 24}
WORKLOAD_NAMES = list(THREAD_COUNT_BY_WORKLOAD)
# These workloads loop until the worker stops, and are never cancelled.
LONG_RUNNING_WORKLOADS = "leader_election", "long_leases"


class Workloads:
    """Has one `run_<workload>` method for each of `WORKLOAD_NAMES`.

    The worker calls each method repeatedly, and ignores any `LockError` that it raises.
    """

    def __init__(self, runtime, counter_store, journal, worker):
        self._runtime = runtime
        self._locks = runtime.locks
        self._counter_store = counter_store
        self._journal = journal
        self._worker = worker

    async def run_exclusive(self):
        """Increment one counter under its lock, sometimes after the lease has expired."""
        lock_name, requested_at = random.choice(COUNTER_LOCK_NAMES), time.monotonic()
        is_expired_writer = random.random() < EXPIRED_WRITER_RATIO
        # Under load, so short a lease can expire before each reply, so its wait must be short too.
        options = {"max_hold": 0.02, "wait": 1} if is_expired_writer else {}
        lock = self._locks.lock(lock_name, **{"wait": _choose_wait_timeout()} | options)
        async with self._runtime.enter_context(lock) as lease:
            grant = self._record_new_grant("exclusive", lease, EXCLUSIVE, requested_at)
            await self._increment_counter(grant, lease, write_delay=0.2 if is_expired_writer else 0)

    async def run_lock_all(self):
        """Increment two counters under one multi-lock."""
        lock_names, requested_at = random.sample(COUNTER_LOCK_NAMES, 2), time.monotonic()
        multi_lock = self._locks.lock_all(lock_names, wait=_choose_wait_timeout())
        async with self._runtime.enter_context(multi_lock) as leases:
            grants_and_leases = [
                (self._record_new_grant("lock_all", lease, EXCLUSIVE, requested_at), lease)
                for lease in leases.values()
            ]
            for grant, lease in grants_and_leases:
                await self._increment_counter(grant, lease, write_delay=0)

    async def run_read_write(self):
        if random.random() < 0.3:
            lock = self._locks.lock("read-write", wait=_choose_wait_timeout())
            await self._hold_lock("read_write", lock, EXCLUSIVE, max_duration=0.005)
        else:
            lock = self._locks.read("read-write", wait=_choose_wait_timeout())
            await self._hold_lock("read_write", lock, SHARED, max_duration=0.01)

    async def run_semaphore(self):
        semaphore = self._locks.semaphore("semaphore", PERMIT_LIMIT, wait=_choose_wait_timeout())
        await self._hold_lock("semaphore", semaphore, str(PERMIT_LIMIT), max_duration=0.02)

    async def run_short_leases(self):
        """Acquire and immediately release one of 200 locks. This produces most of the grants."""
        lock = self._locks.lock(f"short:{random.randrange(200)}")
        await self._hold_lock("short_leases", lock, EXCLUSIVE, max_duration=0)

    async def run_leader_election(self):
        """Campaign until the worker stops, and step down shortly after each election."""
        new_leases, requested_at = [], time.monotonic()
        campaign = self._locks.campaign("leader", on_elected=new_leases.append)
        async with self._runtime.enter_context(campaign) as candidate:
            while not self._worker.is_stopping:
                await self._runtime.sleep(0.02)
                if new_leases:
                    lease = new_leases.pop()
                    grant = self._record_new_grant(
                        "leader_election", lease, EXCLUSIVE, requested_at
                    )
                    await self._runtime.sleep(0.02)
                    self._journal.record_grant(grant, lease)
                    candidate.step_down()

    async def run_long_leases(self):
        """Keep many leases across renewals and faults, and try the locks of the other workers."""
        active_leases = {}  # Maps each lease to its grant and its planned release time.
        while not self._worker.is_stopping or active_leases:
            await self._runtime.sleep(0.05)
            for lease, (grant, release_at) in list(active_leases.items()):
                is_held = self._journal.record_grant(grant, lease)
                if not is_held or self._worker.is_stopping or grant.last_valid_at > release_at:
                    del active_leases[lease]
                    await self._release_long_lease(grant, lease)
            with suppress(LockUnavailable):
                for _ in range(0 if self._worker.is_stopping else 4):
                    lock_name, requested_at = f"long:{random.randrange(60)}", time.monotonic()
                    if lease := await self._runtime.call_method(self._locks.try_acquire, lock_name):
                        grant = self._record_new_grant(
                            "long_leases", lease, EXCLUSIVE, requested_at
                        )
                        active_leases[lease] = grant, grant.acquired_at + random.expovariate(1)

    async def hold_idle_lease(self, lock_name):
        """Poll until `lock_name` is acquired, then hold it without any further lock call.

        Half of the leases are not renewed, because a renewal would also detect a loss.
        """
        lease, should_renew = None, random.random() < 0.5
        while not lease:
            if self._worker.is_stopping:
                return
            requested_at = time.monotonic()
            with suppress(LockUnavailable):
                lease = await self._runtime.call_method(
                    self._locks.try_acquire, lock_name, renew=should_renew
                )
            if not lease:
                await self._runtime.sleep(0.01)
        grant = self._record_new_grant("idle_lease", lease, EXCLUSIVE, requested_at)
        while self._journal.record_grant(grant, lease) and not self._worker.is_stopping:
            await self._runtime.sleep(0.01)
        with suppress(LockUnavailable):
            await self._release_long_lease(grant, lease)

    async def _release_long_lease(self, grant, lease):
        """Release `lease`, and record its loss if it cannot have expired yet."""
        try:
            await self._runtime.call_method(lease.release)
        except LockLost:
            if (detected_at := time.monotonic()) < grant.requested_at + 0.95 * LONG_TTL:
                grant.loss_detected_at = detected_at
                self._journal.record_grant(grant, lease)

    async def _hold_lock(self, workload, lock, mode, max_duration):
        """Enter the context manager `lock` for a random time of up to `max_duration` seconds."""
        requested_at = time.monotonic()
        async with self._runtime.enter_context(lock) as lease:
            grant = self._record_new_grant(workload, lease, mode, requested_at)
            if max_duration:
                await self._runtime.sleep(random.uniform(0, max_duration))
                self._journal.record_grant(grant, lease)

    async def _increment_counter(self, grant, lease, write_delay):
        """Read the lock's counter, sleep, and write the next value with the fence of `lease`."""
        value = (self._counter_store.get(grant.lock_name) or 0) + 1
        await self._runtime.sleep(write_delay + 0.002)
        self._counter_store.set(grant.lock_name, value, fence=lease.fence)
        # If the lease has ended, the next holder may have read the counter before this write.
        if lease.held:
            grant.written_value = value
        self._journal.record_grant(grant, lease)

    def _record_new_grant(self, workload, lease, mode, requested_at):
        acquired_at = time.monotonic()
        grant = Grant(
            self._worker.index, workload, lease.name, mode, lease.fence, requested_at, acquired_at
        )
        self._journal.record_grant(grant, lease)
        self._worker.record_progress(workload, acquired_at)
        return grant


def _choose_wait_timeout():
    """Return a timeout that is sometimes short, so that cancellations race with hand-offs."""
    return random.choice((0.005, 0.02, 10, 10, 10))
