"""The pub/sub connection on which all waiting threads receive grants from one server.

It has no thread of its own. The thread that has waited longest reads the connection for all of
them. Locks are granted in arrival order, so the next message is usually for that thread.
"""

import select
import socket
import threading
from contextlib import suppress

from lockframework.protocol.attempt_error import AttemptError
from lockframework.state.subscription import Subscription
from lockframework.state.wakeup_signal import WakeupSignal
from lockframework.transport.busy_poll import BusyPoller
from lockframework.transport.resp_socket import SOCKET_ERRORS, RespSocket
from lockframework.transport.subscriptions import SubscriptionHandler
from lockframework.transport.sync_connection import SyncConnection
from lockframework.transport.waiting import wait_for_signal
from lockframework.util.clock import get_time
from lockframework.util.signal_safe_queue import MAX_BLOCKING_TIMEOUT


class SyncSubscriber:
    """Does the blocking I/O for one `SubscriptionHandler`."""

    def __init__(self, connection: SyncConnection, handler: SubscriptionHandler) -> None:
        self._connection = connection
        self._handler = handler
        self._waiting_signals: list[WakeupSignal] = []  # The first one's thread is the reader.
        self._reader_signal: WakeupSignal | None = None  # It is set once that thread is reading.
        self._subscribe_lock = threading.Lock()
        self._io_lock = threading.RLock()  # A TLS socket cannot read and write concurrently.
        self._wakeup_read_socket, self._wakeup_write_socket = socket.socketpair()
        self._wakeup_write_socket.setblocking(False)
        self._busy_poller = BusyPoller()
        self._poller = select.poll()
        self._poller.register(self._wakeup_read_socket, select.POLLIN)
        self._polled_socket: RespSocket | None = None

    def subscribe(self, internal_prefix: bytes, timeout: float) -> Subscription | None:
        """Return the subscription for `internal_prefix`, or None if subscribing fails."""
        deadline, handler = get_time() + timeout, self._handler
        is_absent = not handler.get_subscription(internal_prefix)
        if is_absent and self._subscribe_lock.acquire(timeout=timeout):
            try:
                self._send_subscribe(internal_prefix, deadline)
            finally:
                self._subscribe_lock.release()
        return handler.get_subscription(internal_prefix)

    def wait_and_read_messages(self, signal: WakeupSignal, deadline: float) -> None:
        """Block until `signal` is set or `deadline` passes. The oldest waiter reads for all."""
        waiting_signals = self._waiting_signals
        try:
            waiting_signals.append(signal)
            if waiting_signals[0] is not signal:
                wait_for_signal(signal, deadline, lambda: waiting_signals[0] is signal)
            if waiting_signals[0] is signal:
                self._read_until_signaled(signal, deadline)
        finally:
            if self._reader_signal is signal:
                self._reader_signal = None
            with suppress(ValueError):
                waiting_signals.remove(signal)
            for next_signal in waiting_signals[:1]:  # Its thread must take over as the reader.
                if next_signal is not self._reader_signal and (wake := next_signal.wakeup_callback):
                    wake()

    def close(self) -> None:
        """Close the connection and the socket pair."""
        self._connection.close()
        self._wakeup_read_socket.close()
        self._wakeup_write_socket.close()

    def _send_subscribe(self, internal_prefix: bytes, deadline: float) -> None:
        try:
            resp_socket = self._connection.socket or self._connection.connect(deadline - get_time())
        except AttemptError:
            return
        with self._io_lock:
            if resp_socket is not self._connection.socket:  # The reader has just closed it.
                return
            if not (pending := self._handler.start_subscription(internal_prefix, resp_socket)):
                return
            with suppress(*SOCKET_ERRORS):  # The reader will get the error too.
                resp_socket.send_data(pending.command)
        self._wake_reader()  # It may not be polling this socket yet.
        self.wait_and_read_messages(pending.signal, deadline)
        if not pending.signal.is_signaled:
            self._disconnect(resp_socket)

    def _read_until_signaled(self, signal: WakeupSignal, deadline: float) -> None:
        self._reader_signal = signal
        while True:
            signal.wakeup_callback = self._wake_reader
            if signal.is_signaled or (timeout := deadline - get_time()) <= 0:
                return
            if (resp_socket := self._connection.socket) is not self._polled_socket:
                self._replace_polled_socket(resp_socket)
            timeout = min(timeout, MAX_BLOCKING_TIMEOUT)
            events = self._busy_poller.wait_for_events(self._poller, timeout)
            signal.wakeup_callback = None  # A message for this thread need not wake it.
            for fd, _ in events:
                if resp_socket and fd == resp_socket.fd:
                    self._read_messages(resp_socket)
                else:
                    with suppress(OSError):
                        self._wakeup_read_socket.recv(4096)

    def _replace_polled_socket(self, resp_socket: RespSocket | None) -> None:
        if self._polled_socket:
            self._poller.unregister(self._polled_socket.fd)
        if resp_socket:
            self._poller.register(resp_socket.fd, select.POLLIN)
        self._polled_socket = resp_socket

    def _read_messages(self, resp_socket: RespSocket) -> None:
        try:
            with self._io_lock:
                replies = resp_socket.read_replies()
            for reply in replies:
                if not (isinstance(reply, list) and self._handler.dispatch_push_message(reply)):
                    self._handler.handle_subscribe_reply(reply)
        except SOCKET_ERRORS:
            self._disconnect(resp_socket)

    def _disconnect(self, resp_socket: RespSocket) -> None:
        with self._io_lock:
            if resp_socket is self._connection.socket:
                self._connection.close()
                self._handler.handle_disconnect()
        self._wake_reader()

    def _wake_reader(self) -> None:
        with suppress(OSError):  # The socket is closed, or is full and so already readable.
            self._wakeup_write_socket.send(b"\0")
