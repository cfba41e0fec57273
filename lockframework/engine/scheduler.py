"""The background scheduler, which dispatches checks, renewals, heartbeats, releases and callbacks.

It uses threads under asyncio too, so that a blocked event loop loses no lock. The scheduler's own
thread does no I/O. Each server has a worker thread and callbacks have their own threads, so an
unresponsive server or a slow callback delays nothing else.
"""

import math
import threading

from lockframework.engine.async_transports import AsyncTransportRegistry
from lockframework.engine.callback_executor import CallbackExecutor
from lockframework.engine.server_monitor import ServerMonitor
from lockframework.engine.server_worker import ServerWorker
from lockframework.operations.background_tasks import BackgroundTask, collect_due_tasks
from lockframework.protocol.attempt_error import AttemptError
from lockframework.state.registry import LockRegistry
from lockframework.transport.router import ServerRouter
from lockframework.transport.server import Server
from lockframework.util import timing
from lockframework.util.clock import get_time


class BackgroundScheduler:
    """Sleeps until the earliest time in the `SchedulerQueue`, then dispatches the due tasks."""

    def __init__(
        self, registry: LockRegistry, router: ServerRouter, async_transports: AsyncTransportRegistry
    ) -> None:
        self._registry = registry
        self._queue = registry.context.scheduler_queue
        self._router = router
        self._async_transports = async_transports
        self._monitor = ServerMonitor(registry, router)
        self._workers: dict[Server, ServerWorker] = {}
        self._callback_executor = CallbackExecutor()
        self._is_stopping = False
        self._thread = threading.Thread(
            target=self._run_loop, name="lockframework-scheduler", daemon=True
        )

    def start(self) -> None:
        """Start the scheduler's thread."""
        self._thread.start()

    def stop(self) -> None:
        """Stop all threads. Callbacks that are already queued still run."""
        self._is_stopping = True
        self._queue.items.put(0.0)
        self._thread.join()
        for worker in self._workers.values():
            worker.stop()

    def _run_loop(self) -> None:
        queue, monitor = self._queue, self._monitor
        while not (self._is_stopping and queue.items.is_empty()):
            timeout = min(queue.next_wakeup_at, monitor.next_check_at) - get_time()
            if timeout < math.inf:  # A timeout does not advance during a system suspend.
                timeout = min(timeout, timing.SCHEDULER_INTERVAL)
            item = queue.items.get(timeout)
            if callable(item):
                self._callback_executor.submit_callback(item)
            elif item is not None:
                queue.next_wakeup_at = min(queue.next_wakeup_at, item)
            is_due = min(queue.next_wakeup_at, monitor.next_check_at) <= get_time()
            if is_due and queue.items.is_empty() and not self._is_stopping:
                self._dispatch_due_work()

    def _dispatch_due_work(self) -> None:
        self._async_transports.remove_closed_loops()
        tasks_by_server = self._monitor.collect_due_checks()
        servers_to_check = set(tasks_by_server)
        if self._queue.next_wakeup_at <= get_time():
            # The reset comes first, so that a change which this run misses schedules another.
            self._queue.next_wakeup_at = math.inf
            for lock_key, task in collect_due_tasks(self._registry):
                try:
                    server = self._router.get_server_for_key(lock_key)
                    tasks_by_server.setdefault(server, []).append(task)
                except AttemptError as error:
                    task.handle_error(error)
            if self._registry.active_leases:  # A periodic run finds the leases that were dropped.
                self._queue.schedule_wakeup(get_time() + timing.SCHEDULER_INTERVAL)
        for server, tasks in tasks_by_server.items():
            self._submit_tasks(server, tasks, is_check_due=server in servers_to_check)

    def _submit_tasks(
        self, server: Server, tasks: list[BackgroundTask], is_check_due: bool
    ) -> None:
        try:
            if server not in self._workers:
                self._workers[server] = ServerWorker(server)
            self._workers[server].submit_tasks(tasks, is_check_due)
        except RuntimeError as error:  # The process has reached its thread limit.
            for task in tasks:
                task.handle_error(AttemptError(error))
