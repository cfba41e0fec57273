"""The thread and connection that send the background tasks of one server, in batches."""

import queue
import threading

from lockframework.operations.background_tasks import BackgroundTask
from lockframework.protocol.attempt_error import AttemptError
from lockframework.transport.server import Server
from lockframework.transport.sync_connection import SyncConnection
from lockframework.util import timing
from lockframework.util.log import logger

_MAX_BATCH_SIZE = 500  # A larger pipeline would delay the server's other clients.


class ServerWorker:
    """Its constructor starts the thread, and raises RuntimeError at the process's thread limit."""

    def __init__(self, server: Server) -> None:
        self._connection = SyncConnection(server)
        self._is_check_due = False
        self._queue: queue.SimpleQueue[list[BackgroundTask] | None] = queue.SimpleQueue()
        threading.Thread(target=self._run_loop, name="lockframework-worker", daemon=True).start()

    def submit_tasks(self, tasks: list[BackgroundTask], is_check_due: bool) -> None:
        """Queue `tasks`, and a check of the server before them if `is_check_due`."""
        self._is_check_due |= is_check_due
        self._queue.put(tasks)

    def stop(self) -> None:
        """Make the thread end after the queued tasks."""
        self._queue.put(None)

    def _run_loop(self) -> None:
        while (tasks := self._queue.get()) is not None:
            while not self._queue.empty():
                if (more_tasks := self._queue.get()) is None:
                    self.stop()
                    break
                tasks += more_tasks
            try:
                self._send_tasks(tasks)
            except Exception as error:  # If the thread ended, no lease would be renewed again.
                logger.exception("Background requests failed, and will be retried")
                for task in tasks:
                    task.handle_error(AttemptError(error))
        self._connection.close()

    def _check_server_if_due(self, timeout: float) -> None:
        """Check the server in a round trip of its own, so that no task runs after a break."""
        is_check_due, self._is_check_due = self._is_check_due, False
        if not self._connection.is_usable():
            # The handshake is a check too. A hung connect must not delay the next attempt.
            self._connection.connect(min(timeout, timing.CHECK_INTERVAL))
        elif is_check_due:
            self._connection.send_pipeline((), timeout)

    def _send_tasks(self, tasks: list[BackgroundTask]) -> None:
        """Send `tasks` batch by batch, and remove each batch from the list once it is complete."""
        while True:
            batch = tasks[:_MAX_BATCH_SIZE]
            request_by_task = {task: request for task in batch if (request := task.build_request())}
            requests = list(request_by_task.values())
            timeout = min((request.timeout for request in requests), default=timing.CHECK_TIMEOUT)
            try:
                self._check_server_if_due(timeout)
                results = self._connection.send_pipeline(requests, timeout) if requests else []
            except AttemptError as error:
                for task in tasks:  # The unsent tasks fail too, because their keys may have moved.
                    task.handle_error(error)
                return
            for (task, request), result in zip(request_by_task.items(), results, strict=True):
                if isinstance(result, AttemptError):
                    name = request.keys.name
                    logger.debug("A background request for lock %r failed: %r", name, str(result))
                    task.handle_error(result)
                else:
                    task.handle_reply(result)
            del tasks[:_MAX_BATCH_SIZE]
            if not tasks:
                return
