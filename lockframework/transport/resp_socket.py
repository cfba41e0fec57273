"""The socket of a connection that redis-py has opened, used without its per-command overhead."""

import select
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hiredis
from redis import RedisError
from redis.connection import AbstractConnection

from lockframework.clients.redis_internals import get_connection_socket
from lockframework.transport.busy_poll import BusyPoller

# Encodes a tuple of bytes and ints as a RESP command.
pack_command: Callable[[Any], bytes] = hiredis.pack_command

# After one of these errors, the socket must be closed.
SOCKET_ERRORS = (OSError, RedisError, hiredis.ProtocolError)

_WOULD_BLOCK_ERRORS = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class RespSocket:
    """A non-blocking socket with a RESP parser, for an event loop or for a thread.

    The constructor blocks while redis-py connects, negotiates TLS and authenticates.

    Attributes:
        supports_push: Whether the server speaks RESP3, which subscriptions require.
        is_aborted: Whether `abort` has been called.
    """

    def __init__(self, connection: AbstractConnection) -> None:
        connection.connect()
        self._connection = connection
        self._socket = get_connection_socket(connection)
        self._socket.setblocking(False)
        self.fd = self._socket.fileno()
        self.supports_push = connection.get_protocol() == 3
        self.is_aborted = False
        self._parser = hiredis.Reader()
        self._busy_poller = BusyPoller()
        self._poller = select.poll()
        self._poller.register(self.fd, select.POLLIN)

    def send_data(self, data: bytes) -> bytes:
        """Send as much of `data` as the socket accepts, and return the rest."""
        try:
            return data[self._socket.send(data) :]
        except _WOULD_BLOCK_ERRORS:
            return data

    def read_replies(self) -> list[Any]:
        """Return the complete replies that have arrived. An error reply is returned, not raised."""
        try:
            data = self._socket.recv(65536)
        except _WOULD_BLOCK_ERRORS:
            return []
        if self.is_aborted:
            raise ConnectionResetError("the connection was replaced")
        if not data:
            raise ConnectionResetError("Redis closed the connection")
        parser, replies = self._parser, []
        parser.feed(data)
        while (reply := parser.gets()) is not False:
            replies.append(reply)
        return replies

    def send_and_receive(self, data: bytes, reply_count: int, timeout: float) -> list[Any]:
        """Send `data`, and block until `reply_count` replies arrive or TimeoutError is raised."""
        deadline = time.monotonic() + timeout
        while data := self.send_data(data):
            self._poller.modify(self.fd, select.POLLOUT)
            self._wait_until_ready(deadline)
            self._poller.modify(self.fd, select.POLLIN)
        replies: list[Any] = []
        while len(replies) < reply_count:
            self._wait_until_ready(deadline)
            replies += self.read_replies()
        return replies

    def is_readable(self) -> bool:
        """Return whether there is data or a disconnect to read."""
        return bool(self._poller.poll(0))

    def abort(self) -> None:
        """Make the socket's owner wake up with an error. It is safe to call from any thread."""
        self.is_aborted = True
        with suppress(OSError):  # The socket is already closed.
            # The method of SSLSocket would discard the TLS state while the owner is using it.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        """Close the socket. In a forked child, the parent's copy stays open."""
        self._connection.disconnect()

    def _wait_until_ready(self, deadline: float) -> None:
        if not self._busy_poller.wait_for_events(self._poller, deadline - time.monotonic()):
            raise TimeoutError
