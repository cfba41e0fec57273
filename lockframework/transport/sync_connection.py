"""A blocking connection to one server, which reconnects when it is next used after a failure."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import ReplyT, ScriptRequest
from lockframework.transport.connection_state import READY, ConnectionState
from lockframework.transport.failures import handle_connection_error
from lockframework.transport.pipeline import Pipeline, decode_reply, encode_request
from lockframework.transport.resp_socket import SOCKET_ERRORS, RespSocket
from lockframework.transport.server import Server
from lockframework.util import timing
from lockframework.util.clock import get_time


class SyncConnection:
    """One thread at a time may use it. A connection failure is raised as an AttemptError."""

    def __init__(self, server: Server) -> None:
        self.socket: RespSocket | None = None
        self._server = server
        self._state = ConnectionState.DISCONNECTED
        self._disconnect_check_due_at = 0.0
        self._connect_future: Future[RespSocket] | None = None
        self._seen_disconnect_count = 0

    def connect(self, timeout: float) -> RespSocket:
        """Open a new socket. After `timeout`, connecting continues for the next caller to use."""
        self.close()
        self._state = ConnectionState.CONNECTING
        future = self._connect_future
        # A connect that began before the server was replaced may be hung on the old one.
        is_outdated = self._seen_disconnect_count != self._server.disconnect_count
        if not future or is_outdated or (future.done() and future.exception()):
            self._seen_disconnect_count = self._server.disconnect_count
            future = self._connect_future = self._server.connect_in_background()
        try:
            socket = future.result(timeout)
        except Exception as error:
            self._state = ConnectionState.DISCONNECTED if future.done() else self._state
            cause = (
                error if future.done() else TimeoutError(f"connecting to {self._server} timed out")
            )
            raise handle_connection_error(self._server, cause, was_sent=False) from cause
        self.socket, self._connect_future, self._state = socket, None, READY
        return socket

    def send_request(self, request: ScriptRequest[ReplyT], timeout: float) -> ReplyT | AttemptError:
        """Send one request, and block until its reply. It skips `Pipeline` if no check is due."""
        socket, server, state, sent_at = (
            self.socket,
            self._server,
            self._server.state,
            request.sent_at,
        )
        can_skip_pipeline = (
            self._state is READY
            and state.can_skip_validation
            and state.epochs.data_lost_at + request.max_expected_ttl < sent_at < state.next_check_at
            and sent_at <= self._disconnect_check_due_at
        )
        if not (socket and can_skip_pipeline) or socket.is_aborted:
            result: ReplyT | AttemptError = self.send_pipeline((request,), timeout)[0]
            return result
        self._disconnect_check_due_at = sent_at + timing.CONNECTION_IDLE_THRESHOLD
        try:
            (raw_reply,) = socket.send_and_receive(encode_request(server, request), 1, timeout)
        except BaseException as error:
            self._close_and_raise(error)
        return decode_reply(server, request, raw_reply)

    def send_pipeline(self, requests: Sequence[ScriptRequest[Any]], timeout: float) -> list[Any]:
        """Send `requests` in one write, and return the reply or AttemptError of each.

        Without any request, it checks the server.
        """
        self._disconnect_check_due_at = get_time() + timing.CONNECTION_IDLE_THRESHOLD
        socket = self.socket
        if not (socket and self.is_usable()):
            started_at = get_time()
            socket = self.connect(timeout)
            timeout -= get_time() - started_at
        try:
            pipeline = Pipeline(self._server, requests, timeout)
            raw_replies = socket.send_and_receive(pipeline.data, pipeline.reply_count, timeout)
            return pipeline.process_replies(raw_replies)
        except BaseException as error:
            self._close_and_raise(error)

    def is_usable(self) -> bool:
        """Return whether the socket is open. A write to a closed one has an unknown outcome."""
        socket = self.socket
        return bool(socket and self._state is READY and not socket.is_readable())

    def mark_stale(self) -> None:
        """Make the next request reconnect. It is safe to call from any thread."""
        self._state = ConnectionState.STALE

    def close(self) -> None:
        """Close the socket, if there is one."""
        socket, self.socket, self._state = self.socket, None, ConnectionState.DISCONNECTED
        if socket:
            socket.close()

    def _close_and_raise(self, error: BaseException) -> NoReturn:
        self.close()  # Otherwise the next caller would read this request's reply.
        if isinstance(error, SOCKET_ERRORS):
            if isinstance(error, TimeoutError):
                error = TimeoutError(f"a request to {self._server} timed out")
            raise handle_connection_error(self._server, error, was_sent=True) from error
        raise error
