"""The blocking connections to one server, at most `pool.max-active` of them."""

import threading
from weakref import WeakSet

from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import ReplyT, ScriptRequest
from lockframework.transport.server import Server
from lockframework.transport.sync_connection import SyncConnection
from lockframework.util.clock import get_time
from lockframework.util.signal_safe_queue import SignalSafeQueue


class SyncConnectionPool:
    """Sends each request on an idle connection. A `max_size` of None means no limit."""

    def __init__(self, server: Server, max_size: int | None) -> None:
        self._server = server
        self._max_size = max_size
        self._idle_connections: SignalSafeQueue[SyncConnection] = SignalSafeQueue()
        # The set is weak, so a connection that an interrupt has leaked stops counting.
        self._connections: WeakSet[SyncConnection] = WeakSet()
        self._connections_lock = threading.RLock()

    def send_request(self, request: ScriptRequest[ReplyT]) -> ReplyT | AttemptError:
        """Send `request`, and block until its reply. A connection failure is raised."""
        timeout = request.timeout
        if not (connection := self._idle_connections.get(0)):
            started_at = get_time()
            connection = self._create_or_wait_for_connection(timeout)
            timeout -= get_time() - started_at
        try:
            return connection.send_request(request, timeout)
        except AttemptError:
            # The cause has probably broken the other connections too.
            for other_connection in self._list_connections():
                other_connection.mark_stale()
            raise
        finally:
            self._idle_connections.put(connection)

    def close(self) -> None:
        """Close every connection."""
        for connection in self._list_connections():
            connection.close()

    def _list_connections(self) -> list[SyncConnection]:
        with self._connections_lock:
            return list(self._connections)

    def _create_or_wait_for_connection(self, timeout: float) -> SyncConnection:
        with self._connections_lock:
            if self._max_size is None or len(self._connections) < self._max_size:
                self._connections.add(new_connection := SyncConnection(self._server))
                return new_connection
        if not (connection := self._idle_connections.get(timeout)):
            message = f"all {self._max_size} connections to {self._server} stayed busy"
            raise AttemptError(message, may_have_executed=False)
        return connection
