"""Clients that compete for one lock name, and the test context that creates and observes them."""

import multiprocessing
import os
import signal
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from lockframework import LockContainer, LockTimeout, Settings
from tests.support import wait_until
from tests.support.sync_adapter import SyncAdapter, SyncAdapterLoop
from tests.support.threads import run_in_thread

DEFAULT_LOCK_NAME = "stock"
# Timeout in seconds for events that should occur immediately. It is a third of the default ttl, so
# lease expiry cannot satisfy a wait.
DEFAULT_TIMEOUT = 10

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload([__name__])


class GrantRecord(NamedTuple):
    """The fence of a grant, and the `time.monotonic()` at which its critical section started."""

    fence: int
    entered_at: float


class LockClient:
    """A container with its own threads and connections, which simulates a separate process.

    Attributes:
        container: The client's `LockContainer`.
        mode: The `AcquireMode` in which the client acquires the lock.
        lock_name: The name of the lock that the client acquires.
        locks: The lock service, with a synchronous interface in both runtimes.
    """

    def __init__(self, settings, runtime, mode, lock_name):
        self.container = LockContainer(settings=settings)
        self.mode = mode
        self.lock_name = lock_name
        if runtime == "asyncio":
            self._loop = SyncAdapterLoop()
            self.locks = SyncAdapter(self.container.async_locks(), self._loop)
        else:
            self._loop = None
            self.locks = self.container.locks()

    def run_in_runtime(self, function, *args):
        """Call `function` as application code: in the calling thread, or in its asyncio task."""
        return self._loop.run_in_task(function, *args) if self._loop else function(*args)

    @contextmanager
    def hold_lock(self, **options):
        """Hold the lock for the duration of a `with` block, and yield its lease."""
        with self.mode.create_context_manager(self.locks, self.lock_name, **options) as acquired:
            yield acquired[self.lock_name] if self.mode.uses_lock_all else acquired

    def acquire_lease(self, **options):
        return self.locks.acquire(self.lock_name, **self.mode.acquire_options, **options)

    def run_critical_section(self, body=lambda: None, **options):
        """Acquire the lock, call `body`, release the lock, and return a `GrantRecord`."""
        with self.hold_lock(**options) as lease:
            grant = GrantRecord(lease.fence, time.monotonic())
            body()
        return grant

    def is_acquire_blocked(self, wait=0):
        """Return whether an acquire times out after `wait` seconds. A granted lock is released."""
        try:
            self.run_critical_section(wait=wait)
        except LockTimeout:
            return True
        return False

    def close(self):
        self.container.shutdown_resources()
        if self._loop:
            self._loop.close()


class SubprocessClient:
    """A child process that calls `target(client, send_message)` with a new `LockClient`."""

    def __init__(self, target, *client_args):
        self._receiver, sender = _forkserver.Pipe(duplex=False)
        self._process = _forkserver.Process(
            target=_run_subprocess_target, args=(target, client_args, sender), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid
        sender.close()

    def receive_message(self, timeout=DEFAULT_TIMEOUT):
        assert self._receiver.poll(timeout), f"process {self.pid} sent no message in {timeout} s"
        return self._receiver.recv()

    def has_pending_message(self):
        return self._receiver.poll()

    def suspend_process(self):
        os.kill(self.pid, signal.SIGSTOP)
        # On Linux, the threads of the process keep running until one of them handles the signal.
        stat_path = Path(f"/proc/{self.pid}/stat")
        wait_until(lambda: not stat_path.exists() or ") T " in stat_path.read_text())

    def resume_process(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill_process(self):
        self._process.kill()
        self._process.join()


class LockTestContext(ExitStack):
    """Creates the clients of one lock name, inspects its state, and closes the clients on exit.

    Attributes:
        redis: A redis-py client for direct access to the deployment.
        inspection_container: The container that inspects the lock and holds the reserved permits.
        lock_name: The name for which the clients compete.
        lock_key: The Redis key of `lock_name`, as bytes.
    """

    def __init__(self, deployment, prefix, kind, runtime):
        super().__init__()
        self.deployment, self.prefix, self.kind, self.runtime = deployment, prefix, kind, runtime
        self.redis = _get_redis_client(deployment)
        self.inspection_container = LockContainer(settings=self._create_settings())
        self.callback(self.inspection_container.shutdown_resources)
        self._reserved_token_by_fence = {}
        self.set_lock_name(DEFAULT_LOCK_NAME)

    def set_lock_name(self, name):
        """Move the reserved permits to `name`, and use it for clients created after this call."""
        self.release_reserved_permits()
        self.lock_name, self.lock_key = name, (self.prefix + name).encode()
        for _ in range(self.kind.reserved_permit_count):
            options = self.kind.other_mode.acquire_options
            lease = self.inspection_container.locks().acquire(name, ttl=120, **options)
            self._reserved_token_by_fence[lease.fence] = lease.detach()

    def release_reserved_permits(self):
        while self._reserved_token_by_fence:
            _, token = self._reserved_token_by_fence.popitem()
            self.inspection_container.locks().release(self.lock_name, token)

    def create_client(self, mode=None, redis=None, **lock_settings):
        """Return a new `LockClient`.

        Args:
            mode: The client's `AcquireMode`. The default is `kind.client_mode`.
            redis: Overrides for the deployment's Redis settings.
            **lock_settings: Overrides for the lock settings.
        """
        settings = self._create_settings(redis, **lock_settings)
        client = LockClient(settings, self.runtime, mode or self.kind.client_mode, self.lock_name)
        self.callback(client.close)
        return client

    def start_subprocess(self, target, **kwargs):
        """Start and return a process that calls `target(client, send_message, **kwargs)`."""
        client_args = self._create_settings(), self.runtime, self.kind.client_mode, self.lock_name
        subprocess_client = SubprocessClient(partial(target, **kwargs), *client_args)
        self.callback(subprocess_client.kill_process)
        return subprocess_client

    def enqueue_waiter(self, client, body=lambda: None, **options):
        """Start `client.run_critical_section` in a thread, and wait until the client is queued.

        Returns:
            The future of the waiter's `GrantRecord`.
        """
        initial_waiter_count = len(self.get_waiters())
        future = run_in_thread(client.run_critical_section, body, **options)
        wait_until(lambda: len(self.get_waiters()) > initial_waiter_count or future.done())
        assert not future.done(), f"the client was not queued and received {future.result()}"
        return future

    def get_waiters(self):
        return self.inspection_container.locks().inspect(self.lock_name).queue

    def get_holders(self):
        """Return the holders of the lock, excluding the reserved permits."""
        holders = self.inspection_container.locks().inspect(self.lock_name).holders
        return [holder for holder in holders if holder.fence not in self._reserved_token_by_fence]

    def get_stored_keys(self):
        """Return all Redis keys under this test's prefix, with the prefix removed."""
        keys = self.redis.scan_iter(self.prefix + "*", count=10_000)
        return {key.decode().removeprefix(self.prefix) for key in keys}

    def has_no_lock_state(self):
        """Return whether `lock_name` has no holders or waiters, and no other name is locked."""
        locked_names = {key for key in self.get_stored_keys() if not key.startswith("__lf")}
        return not (self.get_holders() or self.get_waiters() or locked_names - {self.lock_name})

    def delete_lock_key(self):
        assert self.redis.delete(self.lock_key)

    def _create_settings(self, redis=None, **lock_settings):
        defaults = {"prefix": self.prefix, "wait": f"{DEFAULT_TIMEOUT}s", "shutdown_grace": 0}
        return Settings(redis=self.deployment.redis | (redis or {}), lock=defaults | lock_settings)


def _run_subprocess_target(target, client_args, sender):
    target(LockClient(*client_args), sender.send)


@cache
def _get_redis_client(deployment):
    return deployment.create_client()
