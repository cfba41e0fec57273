"""One chaos run: a Redis deployment, its workers, and a schedule of faults."""

import random
import time
from contextlib import ExitStack

from lockframework import LockContainer, Settings
from tests.chaos.deployments import TOPOLOGY_CLASSES, SingleAddress
from tests.chaos.faults import generate_schedule
from tests.chaos.history import FaultEffect, FaultRecord, History, read_grants
from tests.chaos.worker import CLIENT_NAME, IdleWorker, Worker
from tests.chaos.workloads import COUNTER_LOCK_NAMES, LONG_TTL, WORKLOAD_NAMES
from tests.support import Proxy, Standalone

DEFAULT_PROGRESS_TIMEOUT = 15.0
WORKER_START_TIMEOUT = 15.0
WORKER_STOP_TIMEOUT = 30


class ChaosRun:
    """Runs two workers of each runtime. One of each pair connects to Redis through proxies.

    The fenced counters represent an application's database, so they are on a separate server that
    no fault affects.

    Args:
        topology_name: A key of `TOPOLOGY_CLASSES`.
        output_directory: Where the workers write their journals and logs.
        inject_bug: An optional function that each worker process calls to make the lock faulty.
        progress_timeout: The seconds after a fault and its recovery period within which every
            workload must acquire a lock.
    """

    def __init__(
        self,
        topology_name,
        output_directory,
        inject_bug=None,
        progress_timeout=DEFAULT_PROGRESS_TIMEOUT,
    ):
        self.topology = None
        self.proxy_by_server_port = {}
        self.workers = []
        self._idle_workers = []
        self._killed_pids = []
        self._worker_errors = []
        self._topology_class = TOPOLOGY_CLASSES[topology_name]
        self._output_directory = output_directory
        self._inject_bug = inject_bug
        self._progress_timeout = progress_timeout
        self._counter_store = None
        self._counter_store_settings = None

    @property
    def grant_count(self):
        return sum(worker.grant_count for worker in self.workers)

    def kill_worker(self, worker):
        self._killed_pids.append(worker.process.pid)
        worker.kill()

    def start_idle_holder(self, rng):
        """Start two `IdleWorker`s on a new lock, and wait until the first one holds that lock.

        Idle workers run until the other workers have made progress after the current fault.
        """
        holder = self._start_idle_worker(f"long:idle:{rng.getrandbits(32)}", rng)
        self._start_idle_worker(holder.lock_name, rng)
        holder.allow_acquire()
        if not _poll_until(lambda: holder.grant_count, WORKER_START_TIMEOUT):
            self._worker_errors.append(
                f"worker {holder.index} did not acquire the free lock {holder.lock_name} within "
                f"{WORKER_START_TIMEOUT} s"
            )

    def start_idle_contender(self):
        """Make the second `IdleWorker` connect, and poll the lock of the idle holder."""
        self._idle_workers[-1].allow_acquire()

    def record_history(
        self, fault_weights, seed, min_grant_count, min_fault_count, on_fault=lambda fault: None
    ):
        """Inject faults until both minimum counts are reached, and return the `History`.

        The run ends early if a workload stops making progress. `on_fault` is called with the
        `FaultRecord` of each fault.
        """
        history = History(progress_timeout=self._progress_timeout)
        with ExitStack() as exit_stack:
            self._start_processes(exit_stack, seed)
            history.worker_workloads = [
                (worker.index, workload) for worker in self.workers for workload in WORKLOAD_NAMES
            ]
            started_at = time.monotonic()
            has_progress = self._wait_for_progress(started_at)
            if not has_progress:
                # The progress rule examines only the time after a fault, so it needs this record.
                history.faults.append(FaultRecord("startup", started_at, started_at))
            schedule = generate_schedule(fault_weights, random.Random(seed))
            for index, inject_fault in enumerate(schedule):
                is_complete = index >= min_fault_count and self.grant_count >= min_grant_count
                if not has_progress or is_complete:
                    break
                started_at = time.monotonic()
                effect = inject_fault(self, random.Random(f"{seed} {index}")) or FaultEffect()
                fault = FaultRecord(inject_fault.__name__, started_at, time.monotonic(), effect)
                history.faults.append(fault)
                # Wait before the next fault, which could hide a stall that this fault has caused,
                # or suspend a holder for the whole recovery period.
                has_progress = self._wait_for_progress(fault.ended_at, effect.recovery_period)
                self._stop_workers(self._idle_workers)
                self._idle_workers.clear()
                on_fault(fault)
            self._stop_workers(self.workers)
            history.worker_errors = self._worker_errors + list(self._read_stderr_files())
            _poll_until(
                lambda: not list(self._find_leaked_resources()),
                timeout=min(LONG_TTL + 2, self._progress_timeout),
            )
            history.leaked_resources = list(self._find_leaked_resources())
            history.final_counters = {
                name: self._counter_store.get(name) or 0 for name in COUNTER_LOCK_NAMES
            }
        history.grants = list(read_grants(self._output_directory))
        return history

    def _start_processes(self, exit_stack, seed):
        """Start the servers, proxies and workers, and register their cleanup on `exit_stack`."""
        self.topology = exit_stack.enter_context(self._topology_class())
        self._counter_store_settings = exit_stack.enter_context(Standalone()).redis
        container = LockContainer(settings=Settings(redis=self._counter_store_settings))
        exit_stack.callback(container.shutdown_resources)
        self._counter_store = container.redis_template()
        # Behind a single address, all workers already connect through the same proxy.
        self.proxy_by_server_port = {
            server.port: self.topology.proxy
            if isinstance(self.topology, SingleAddress)
            else exit_stack.enter_context(Proxy(server.port))
            for server in self.topology.servers
        }
        proxy_ports = {port: proxy.port for port, proxy in self.proxy_by_server_port.items()}
        self.workers = [
            Worker(*self._build_worker_args(index, proxy_port_by_server_port))
            for index, proxy_port_by_server_port in enumerate([{}, {}, proxy_ports, proxy_ports])
        ]
        exit_stack.callback(self._kill_idle_workers)
        for worker in self.workers:
            worker.start(f"{seed} {worker.index}")
            exit_stack.callback(worker.kill)
        _poll_until(
            lambda: all(worker.grant_count for worker in self.workers), WORKER_START_TIMEOUT
        )

    def _build_worker_args(self, index, proxy_port_by_server_port):
        return (
            index,
            self.topology.redis,
            self._counter_store_settings,
            self._output_directory,
            proxy_port_by_server_port,
            self._inject_bug,
        )

    def _start_idle_worker(self, lock_name, rng):
        # The parity of the index selects the runtime.
        index = len(self.workers) + 2 * len(self._idle_workers) + rng.randrange(2)
        worker = IdleWorker(lock_name, *self._build_worker_args(index, {}))
        worker.start(rng.random())
        self._idle_workers.append(worker)
        return worker

    def _kill_idle_workers(self):
        for worker in self._idle_workers:
            worker.kill()

    def _wait_for_progress(self, start_time, recovery_period=0):
        """Return whether every workload acquires a lock after `start_time`, within the timeout."""
        for proxy in self.proxy_by_server_port.values():
            proxy.requests.clear()  # A long run would accumulate millions of requests.
        return _poll_until(
            lambda: all(worker.has_progressed_since(start_time) for worker in self.workers),
            recovery_period + self._progress_timeout,
        )

    def _stop_workers(self, workers):
        """Stop `workers`, and record an error for each one that fails or does not exit."""
        for worker in workers:
            worker.request_stop()
        for worker in workers:
            worker.process.join(WORKER_STOP_TIMEOUT)
            if (exit_code := worker.process.exitcode) != 0:
                self._worker_errors.append(f"worker {worker.index} has exit code {exit_code}")
                worker.kill()

    def _read_stderr_files(self):
        """Yield a message for each worker that wrote to stderr."""
        for path in sorted(self._output_directory.glob("*.errors")):
            if stderr_text := path.read_text():
                yield f"worker {path.stem} wrote to stderr: {stderr_text}"

    def _find_leaked_resources(self):
        """Yield a description of each key and worker connection that remains on a server.

        Fence counters, epoch records and expired holder records are excluded. So are internal
        sorted sets that have a ttl, except for a queue that contains an entry of a worker that was
        not killed.
        """
        for server in self.topology.servers:
            client = server.admin
            is_primary = server.get_replication_info()["role"] == "master"
            for key in client.keys("*") if is_primary else ():
                if key.endswith((b"fence", b"epoch")):
                    continue
                if key.endswith((b"holders", b"expiries")):
                    for record in _find_leaked_records(client, key):
                        yield f"record {record} in {key} on {server}"
                    continue
                # The type is "none" if the key has expired since it was listed.
                is_sorted_set = client.type(key) in (b"zset", b"none")
                is_internal = key.startswith(b"lock:__lf") and is_sorted_set
                if not is_internal or client.pttl(key) == -1 or self._has_leaked_entry(client, key):
                    yield f"key {key} on {server}"
            for connection in client.client_list():
                if connection["name"] == CLIENT_NAME:
                    yield f"connection {connection}"

    def _has_leaked_entry(self, client, key):
        """Return whether `key` is a queue with an entry of a process that was not killed."""
        is_queue = b":q:" in key or b"}q:" in key
        entries = client.zrange(key, 0, -1) if is_queue else []
        return any(int(entry.split(b":")[2]) not in self._killed_pids for entry in entries)


def _find_leaked_records(client, key):
    """Return the records in a `holders` or `expiries` key that the next script would not sweep."""
    expiries_key = key.removesuffix(b"holders").removesuffix(b"expiries") + b"expiries"
    seconds, microseconds = client.time()
    expired_records = client.zrangebyscore(expiries_key, 0, seconds * 1000 + microseconds // 1000)
    return set(client.zrange(key, 0, -1)).difference(expired_records)


def _poll_until(predicate, timeout):
    """Poll `predicate` until it is true or `timeout` elapses, and return its last result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result
