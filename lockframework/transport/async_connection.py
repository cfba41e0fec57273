"""One event loop's connection to one server. All tasks share it, for requests and for grants."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from hiredis import PushNotification

from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import ReplyT, ScriptRequest
from lockframework.state.subscription import Subscription
from lockframework.transport.busy_poll import BusyPoller
from lockframework.transport.connection_state import READY, ConnectionState
from lockframework.transport.deadline_watchdog import DeadlineWatchdog
from lockframework.transport.pipeline import Pipeline
from lockframework.transport.request_batch import RequestBatch
from lockframework.transport.resp_socket import SOCKET_ERRORS, RespSocket
from lockframework.transport.server import Server
from lockframework.transport.subscriptions import SubscriptionHandler
from lockframework.transport.waiting import wait_for_signal_async
from lockframework.util.clock import get_time

# A full batch is sent at once, so that Redis runs it while the loop prepares the next.
_MAX_BATCH_SIZE = 32
# Up to this many concurrent requests, sending each at once is faster than batching them.
_MAX_UNBATCHED_REQUEST_COUNT = 5


class AsyncConnection:
    """Multiplexes requests on one socket. Replies arrive in the order of the requests."""

    def __init__(self, server: Server, handler: SubscriptionHandler) -> None:
        self._loop = asyncio.get_running_loop()
        self._server = server
        self._handler = handler
        self._state = ConnectionState.DISCONNECTED
        self._socket: RespSocket | None = None
        self._connect_future: Future[RespSocket] | None = None
        self._seen_disconnect_count = 0
        self._write_buffer = b""
        self._unsent_batch = RequestBatch()
        self._sent_batches: deque[RequestBatch] = deque()
        self._is_flush_scheduled = False
        self._recent_request_count = 0  # The replies of the last read, plus the requests since.
        self._busy_poller = BusyPoller()
        self._watchdog = DeadlineWatchdog(self._loop)

    def send_request(self, request: ScriptRequest[ReplyT]) -> Awaitable[ReplyT | AttemptError]:
        """Add `request` to the next batch, and return an awaitable of its result."""
        future, batch = self._loop.create_future(), self._unsent_batch
        batch.requests.append(request)
        batch.futures.append(future)
        if (deadline := request.sent_at + request.timeout) < batch.deadline:
            batch.deadline = deadline
            if deadline < self._watchdog.fires_at:
                self._watchdog.start_timer(deadline, self._check_deadlines)
        self._recent_request_count += 1
        is_load_low = self._recent_request_count <= _MAX_UNBATCHED_REQUEST_COUNT
        if is_load_low and (poll_end_time := self._busy_poller.start_polling()):
            self._flush_requests()
            return self._busy_poll_reply(future, poll_end_time)
        if not self._sent_batches or len(batch.requests) == _MAX_BATCH_SIZE:
            self._flush_requests()
        elif not self._is_flush_scheduled:  # The other requests of this loop iteration can join.
            self._is_flush_scheduled = True
            self._loop.call_soon(self._flush_requests)
        return future

    async def subscribe(self, internal_prefix: bytes, timeout: float) -> Subscription | None:
        """Return the subscription for `internal_prefix`, or None if subscribing fails."""
        if pending := self._handler.start_subscription(internal_prefix, self._socket):
            deadline = get_time() + timeout
            self._sent_batches.append(RequestBatch(deadline))
            self._watchdog.start_timer(
                min(deadline, self._watchdog.fires_at), self._check_deadlines
            )
            self._write_data(pending.command)
            await wait_for_signal_async(pending.signal, math.inf)  # The watchdog ends the wait.
        return self._handler.get_subscription(internal_prefix)

    def close(self) -> None:
        """Close the socket, and fail the pending requests."""
        self._fail_connection(ConnectionAbortedError("the container is shut down"))

    def _flush_requests(self) -> None:
        self._is_flush_scheduled = False
        batch = self._unsent_batch
        if not batch.requests:
            return
        if self._socket and self._socket.is_aborted:  # The loop has not read the error yet.
            self._fail_connection(ConnectionResetError("the connection was replaced"))
            return
        if not self._socket:
            self._start_connecting()
            return
        # Redis runs nothing behind a WAIT, so collect requests for the next WAIT to cover.
        last_pipeline = self._sent_batches[-1].pipeline if self._sent_batches else None
        if last_pipeline and last_pipeline.requested_ack_count:
            return
        timeout = batch.deadline - get_time()
        batch.pipeline = pipeline = Pipeline(self._server, batch.requests, timeout)
        self._unsent_batch = RequestBatch()
        if pipeline.reply_count:
            self._sent_batches.append(batch)
            self._write_data(pipeline.data)
        else:  # The acceptance rule has rejected every request before it was sent.
            batch.complete_futures(pipeline)

    async def _busy_poll_reply(self, future: asyncio.Future[Any], end_time: float) -> Any:
        """Read the socket on each loop iteration, which saves the iteration of a wake-up."""
        while self._socket and self._busy_poller.should_continue(end_time):
            await asyncio.sleep(0)
            self._read_replies()
            if future.done():
                self._busy_poller.reset_backoff()
                break
        return await future

    def _write_data(self, data: bytes = b"") -> None:
        assert self._socket
        was_blocked = bool(self._write_buffer)
        try:
            self._write_buffer = self._socket.send_data(self._write_buffer + data)
        except SOCKET_ERRORS as error:
            self._fail_connection(error)
            return
        if self._write_buffer:
            self._loop.add_writer(self._socket.fd, self._write_data)
        elif was_blocked:
            self._loop.remove_writer(self._socket.fd)

    def _read_replies(self) -> None:
        try:
            replies = self._socket.read_replies() if self._socket else []
            self._recent_request_count = len(replies) or self._recent_request_count
            for reply in replies:
                is_push = type(reply) is PushNotification
                if not (is_push and self._handler.dispatch_push_message(reply)):
                    self._handle_reply(reply)
        except SOCKET_ERRORS as error:
            self._fail_connection(error)
        if self._unsent_batch.requests and not self._is_flush_scheduled:
            self._flush_requests()

    def _handle_reply(self, reply: object) -> None:
        if not self._sent_batches:
            raise ConnectionError(f"{self._server} sent a reply to no request")
        batch = self._sent_batches[0]
        if not (pipeline := batch.pipeline):
            self._handler.handle_subscribe_reply(reply)
        elif not batch.add_reply(pipeline, reply):
            return
        self._sent_batches.popleft()

    def _start_connecting(self) -> None:
        def forward_to_loop(future: Future[RespSocket]) -> None:
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._finish_connecting, future)

        # A connect that began before the server was replaced may be hung on the old one.
        is_outdated = self._seen_disconnect_count != self._server.disconnect_count
        if self._state is ConnectionState.DISCONNECTED or is_outdated:
            self._state = ConnectionState.CONNECTING
            self._seen_disconnect_count = self._server.disconnect_count
            self._connect_future = self._server.connect_in_background()
            self._connect_future.add_done_callback(forward_to_loop)

    def _finish_connecting(self, future: Future[RespSocket]) -> None:
        if future is not self._connect_future:
            if not future.exception():
                future.result().close()
        elif error := future.exception():
            self._state = ConnectionState.DISCONNECTED
            self._fail_connection(error)
        else:
            self._socket, self._state = future.result(), READY
            self._loop.add_reader(self._socket.fd, self._read_replies)
            self._flush_requests()

    def _check_deadlines(self) -> None:
        deadline = min(batch.deadline for batch in (self._unsent_batch, *self._sent_batches))
        if (next_check_at := self._watchdog.handle_timer(deadline)) is None:
            self._fail_connection(TimeoutError(f"a request to {self._server} timed out"))
        elif next_check_at < math.inf:
            self._watchdog.start_timer(next_check_at, self._check_deadlines)

    def _fail_connection(self, error: BaseException) -> None:
        """Close the socket, and fail every pending request. A running connect is kept."""
        socket, self._socket = self._socket, None
        if socket:
            self._state = ConnectionState.DISCONNECTED
            if not self._loop.is_closed():
                self._loop.remove_reader(socket.fd)
                self._loop.remove_writer(socket.fd)
            socket.close()
        batches = *self._sent_batches, self._unsent_batch
        self._sent_batches.clear()
        self._unsent_batch, self._write_buffer = RequestBatch(), b""
        if self._loop.is_closed():
            self._handler.cancel_all_waiters()
            return
        self._handler.handle_disconnect()
        if any(batch.deadline < math.inf for batch in batches):  # This includes a SUBSCRIBE.
            self._server.state.invalidate_cached_state()
        for batch in batches:
            batch.fail_requests(self._server, error, was_connected=socket is not None)
