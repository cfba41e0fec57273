"""A worker process, and the handle that a run uses to kill, pause and restart it."""

import logging
import multiprocessing
import os
import random
import signal
import socket
import threading
import time

from lockframework import LockContainer, LockError, Settings
from tests.chaos.history import GrantJournal
from tests.chaos.runtimes import AsyncRuntime, SyncRuntime
from tests.chaos.workloads import (
    LONG_RUNNING_WORKLOADS,
    LONG_TTL,
    SHORT_TTL,
    WORKLOAD_NAMES,
    Workloads,
)

CLIENT_NAME = "chaos"

# A fork server starts a worker in milliseconds, and has none of the parent's threads.
_process_context = multiprocessing.get_context("forkserver")
_process_context.set_forkserver_preload([__name__])


class Worker:
    """A restartable process that runs every workload.

    Args:
        index: Identifies the worker. An even index uses threads, and an odd index uses asyncio.
        redis_settings: The `RedisSettings` keywords of the deployment that stores the locks.
        counter_store_settings: The `RedisSettings` keywords of the server that stores the counters.
        output_directory: Where the process writes its journal and logs.
        proxy_port_by_server_port: The proxy port to connect to in place of each server port.
        inject_bug: A function that the new process calls to make the lock faulty, or None.
    """

    def __init__(
        self,
        index,
        redis_settings,
        counter_store_settings,
        output_directory,
        proxy_port_by_server_port,
        inject_bug,
    ):
        self.index = index
        self.process = None
        self.is_stopping = False  # Set only in the worker process.
        self._redis_settings = redis_settings | {"client_name": CLIENT_NAME}
        self._counter_store_settings = counter_store_settings
        self._output_directory = output_directory
        self._proxy_port_by_server_port = proxy_port_by_server_port
        self._inject_bug = inject_bug
        self._stop_pipe_writer = None
        # Both arrays are in shared memory, and have one element for each of WORKLOAD_NAMES.
        self._last_grant_times = _process_context.RawArray("d", len(WORKLOAD_NAMES))
        self._grant_counts = _process_context.RawArray("q", len(WORKLOAD_NAMES))

    def __getstate__(self):
        """Omit the parent's handles from the copy that the worker process receives."""
        return vars(self) | {"process": None, "_stop_pipe_writer": None}

    @property
    def grant_count(self):
        return sum(self._grant_counts)

    def has_progressed_since(self, start_time):
        """Return whether every workload has acquired a lock after `start_time`."""
        return min(self._last_grant_times) > start_time

    def start(self, seed):
        stop_pipe_reader, self._stop_pipe_writer = _process_context.Pipe(duplex=False)
        self.process = _process_context.Process(
            target=self._run_process, args=(seed, stop_pipe_reader), daemon=True
        )
        self.process.start()
        stop_pipe_reader.close()

    def pause(self):
        os.kill(self.process.pid, signal.SIGSTOP)

    def resume(self):
        os.kill(self.process.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.join()

    def request_stop(self):
        self._stop_pipe_writer.close()

    # The methods below run in the worker process.

    def record_progress(self, workload, acquired_at):
        workload_index = WORKLOAD_NAMES.index(workload)
        self._last_grant_times[workload_index] = acquired_at
        self._grant_counts[workload_index] += 1

    def _run_process(self, seed, stop_pipe_reader):
        random.seed(seed)
        self._configure_logging()
        self._redirect_to_proxies()
        if self._inject_bug:
            self._inject_bug()
        threading.Thread(
            target=self._wait_for_stop_request, args=(stop_pipe_reader,), daemon=True
        ).start()
        lock_settings = {
            "ttl": f"{SHORT_TTL * 1000:.0f}ms",
            "policies": {"long:*": {"ttl": f"{LONG_TTL:.0f}s"}},
        }
        container = LockContainer(settings=Settings(redis=self._redis_settings, lock=lock_settings))
        counter_store = LockContainer(
            settings=Settings(redis=self._counter_store_settings)
        ).redis_template()
        runtime = (AsyncRuntime if self.index % 2 else SyncRuntime)(container)
        workloads = Workloads(runtime, counter_store, GrantJournal(self._output_directory), self)
        self._run_workloads(runtime, workloads)
        container.shutdown_resources()

    def _run_workloads(self, runtime, workloads):
        async def repeat_workload(workload):
            run_workload = getattr(workloads, f"run_{workload}")
            while not self.is_stopping:
                try:
                    if workload in LONG_RUNNING_WORKLOADS:
                        await run_workload()
                    else:
                        await runtime.run_with_random_cancellation(run_workload())
                except LockError as error:
                    logging.debug("%s: %r", workload, error)

        runtime.run_workloads(repeat_workload)

    def _wait_for_stop_request(self, stop_pipe_reader):
        stop_pipe_reader.poll(None)  # The pipe also closes if the parent process dies.
        self.is_stopping = True

    def _configure_logging(self):
        """Log to `<index>.log`. Errors and stderr go to `<index>.errors`, which must stay empty."""

        def add_monotonic_time(record):
            record.monotonic_time = time.monotonic()
            return True

        path_stem = self._output_directory / f"{self.index}"
        os.dup2(os.open(f"{path_stem}.errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
        stderr_handler = logging.StreamHandler()
        stderr_handler.setLevel(logging.ERROR)
        file_handler = logging.FileHandler(f"{path_stem}.log")
        file_handler.addFilter(add_monotonic_time)
        file_handler.setFormatter(logging.Formatter("%(monotonic_time).6f %(message)s"))
        logging.basicConfig(level=logging.INFO, handlers=[stderr_handler, file_handler])

    def _redirect_to_proxies(self):
        """Translate ports in `getaddrinfo`, because discovery returns the servers' real ports."""
        original_getaddrinfo = socket.getaddrinfo
        socket.getaddrinfo = lambda host, port, *args, **kwargs: original_getaddrinfo(
            host, self._proxy_port_by_server_port.get(port, port), *args, **kwargs
        )


class IdleWorker(Worker):
    """A process that acquires only `lock_name`, once. `worker_args` are those of `Worker`.

    It opens no connection before `allow_acquire()`. It can therefore start before a fault, and send
    its first request immediately after it.
    """

    def __init__(self, lock_name, *worker_args):
        super().__init__(*worker_args)
        self.lock_name = lock_name
        self._can_acquire = _process_context.RawValue("b", False)

    def allow_acquire(self):
        self._can_acquire.value = True

    def record_progress(self, workload, acquired_at):
        self._grant_counts[0] += 1

    def _run_workloads(self, runtime, workloads):
        while not (self._can_acquire.value or self.is_stopping):
            time.sleep(0.002)
        runtime.run_coroutine(workloads.hold_idle_lease(self.lock_name))
