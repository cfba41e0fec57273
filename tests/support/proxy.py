"""A TCP proxy that drops, delays and buffers traffic on demand."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from lockframework.embedded_server import HOST


@dataclass
class RequestInterceptor:
    """Acts once, on the next request that matches `request_filter`.

    Attributes:
        request_filter: A predicate on the request, or bytes that the request must contain.
        should_buffer_request: Whether to buffer the request. Otherwise its reply is dropped.
        should_close_connection: Whether to close the connection when the reply is dropped.
        triggered: Set when the request has been buffered, or its reply has been dropped.
        delivery_allowed: Set by `deliver_request()`.
    """

    request_filter: object
    should_buffer_request: bool = False
    should_close_connection: bool = False
    triggered: threading.Event = field(default_factory=threading.Event)
    delivery_allowed: threading.Event = field(default_factory=threading.Event)

    def is_match(self, request):
        if callable(self.request_filter):
            return self.request_filter(request)
        return self.request_filter in request

    def deliver_request(self):
        """Forward the buffered request to the server."""
        self.delivery_allowed.set()


class Proxy:
    """A context manager that forwards loopback connections to the server at `port`.

    A request is the data that one read from a client returns. A `request_filter` is a predicate on
    a request, or bytes that the request must contain.

    Attributes:
        port: The port on which the proxy listens.
        delay: The latency in seconds that the proxy adds in each direction.
        requests: Every request that the proxy has received.
    """

    def __init__(self, port, delay=0.0):
        self.port = None
        self.delay = delay
        self.requests = []
        self._server_port = port
        self._listener = None
        self._accept_thread = None
        self._lock = threading.Lock()
        self._connections = set()
        self._pending_interceptors = []
        self._buffering_interceptors = []
        self._is_closed = False
        self._is_refusing = False
        self._requests_enabled = threading.Event()
        self._replies_enabled = threading.Event()
        self.resume_traffic()

    def __enter__(self):
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self._is_closed = False
        self._accept_thread = _start_thread(self._accept_connections)
        return self

    def __exit__(self, *exc_info):
        self._is_closed = True
        socket.create_connection((HOST, self.port)).close()  # Unblocks accept().
        self._accept_thread.join()
        self._listener.close()
        self.drop_connections()
        self.resume_traffic()
        for interceptor in self._buffering_interceptors:
            interceptor.deliver_request()

    @property
    def request_count(self):
        return len(self.requests)

    @property
    def connection_count(self):
        return len(self._connections)

    def move_address(self, port):
        """Forward new connections to the server at `port`. Open connections stay where they are."""
        self._server_port = port

    def refuse_connections(self):
        """Drop every connection, and close each new connection until `accept_connections()`."""
        self._is_refusing = True
        self.drop_connections()

    def accept_connections(self):
        """Accept connections again after `refuse_connections()`."""
        self._is_refusing = False

    def drop_connections(self):
        with self._lock:
            for connection in self._connections:
                connection.shut_down_sockets()

    def pause_traffic(self):
        """Buffer the traffic in both directions until `resume_traffic()` is called.

        Buffered requests then reach the server even if their client has disconnected.
        """
        self._requests_enabled.clear()
        self.buffer_replies()

    def buffer_replies(self):
        """Buffer replies and pub/sub messages until `resume_traffic()` is called."""
        self._replies_enabled.clear()

    def resume_traffic(self):
        """Forward the traffic again after `pause_traffic()` or `buffer_replies()`."""
        self._requests_enabled.set()
        self._replies_enabled.set()

    def drop_next_reply(self, request_filter, close=False):
        """Forward the next matching request, and drop all later replies on its connection.

        If `close` is true, the connection is closed when the reply arrives. Returns the
        `RequestInterceptor`.
        """
        interceptor = RequestInterceptor(request_filter, should_close_connection=close)
        return self._add_interceptor(interceptor)

    def buffer_next_request(self, request_filter):
        """Buffer the next matching request, and all later requests on its connection.

        Returns the `RequestInterceptor`, whose `deliver_request()` forwards them.
        """
        interceptor = RequestInterceptor(request_filter, should_buffer_request=True)
        self._buffering_interceptors.append(interceptor)
        return self._add_interceptor(interceptor)

    def _add_interceptor(self, interceptor):
        with self._lock:
            self._pending_interceptors.append(interceptor)
        return interceptor

    def _record_request(self, request):
        """Record `request`. Remove and return the first interceptor that matches it, if any."""
        with self._lock:
            self.requests.append(request)
            for interceptor in self._pending_interceptors:
                if interceptor.is_match(request):
                    self._pending_interceptors.remove(interceptor)
                    return interceptor
        return None

    def _accept_connections(self):
        while not self._is_closed:
            client_socket, _ = self._listener.accept()
            with self._lock:
                try:
                    if self._is_refusing or self._is_closed:
                        raise ConnectionRefusedError
                    server_socket = socket.create_connection((HOST, self._server_port))
                    connection = _ProxiedConnection(self, client_socket, server_socket)
                except OSError:
                    client_socket.close()
                else:
                    self._connections.add(connection)
                    _start_thread(self._serve_connection, connection)

    def _serve_connection(self, connection):
        connection.forward_traffic(
            self._record_request, self._requests_enabled, self._replies_enabled
        )
        with self._lock:
            self._connections.remove(connection)
            connection.close_sockets()


class _ProxiedConnection:
    """The client socket and the server socket of one connection.

    Each direction has a reader thread and a writer thread, so that delays do not accumulate.
    """

    def __init__(self, proxy, client_socket, server_socket):
        self._proxy = proxy
        self._client_socket = client_socket
        self._server_socket = server_socket
        self._reply_interceptor = None  # When this is set, every reply is dropped.
        for endpoint in client_socket, server_socket:
            endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def forward_traffic(self, record_request, requests_enabled, replies_enabled):
        """Forward the traffic in both directions until the connection ends.

        Args:
            record_request: Called with each request. Returns its interceptor, or None.
            requests_enabled: An event that must be set for a request to be forwarded.
            replies_enabled: An event that must be set for a reply to be forwarded.
        """
        request_queue, reply_queue = SimpleQueue(), SimpleQueue()
        threads = [
            _start_thread(self._read_socket, self._client_socket, request_queue, record_request),
            _start_thread(self._read_socket, self._server_socket, reply_queue, lambda _: None),
            _start_thread(self._forward_requests, request_queue, requests_enabled),
        ]
        self._forward_replies(reply_queue, replies_enabled)
        self.shut_down_sockets()
        for thread in threads:
            thread.join()

    def shut_down_sockets(self):
        for endpoint in self._client_socket, self._server_socket:
            with suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)

    def close_sockets(self):
        self._client_socket.close()
        self._server_socket.close()

    def _read_socket(self, source_socket, queue, get_interceptor):
        """Enqueue each read with its delivery time and interceptor, and None at end of stream."""
        with suppress(OSError):
            while data := source_socket.recv(1 << 16):
                queue.put((time.monotonic() + self._proxy.delay, data, get_interceptor(data)))
        queue.put(None)

    def _forward_requests(self, queue, forwarding_enabled):
        with suppress(OSError):
            for request, interceptor in _dequeue_when_due(queue, forwarding_enabled):
                if interceptor and interceptor.should_buffer_request:
                    interceptor.triggered.set()
                    interceptor.delivery_allowed.wait()
                elif interceptor:
                    self._reply_interceptor = interceptor
                self._server_socket.sendall(request)
            self._server_socket.shutdown(socket.SHUT_WR)

    def _forward_replies(self, queue, forwarding_enabled):
        for reply, _ in _dequeue_when_due(queue, forwarding_enabled):
            if interceptor := self._reply_interceptor:
                interceptor.triggered.set()
                if interceptor.should_close_connection:
                    return
            else:
                # Continue if the client has disconnected, because it may have requests in flight.
                with suppress(OSError):
                    self._client_socket.sendall(reply)


def _dequeue_when_due(queue, forwarding_enabled):
    """Yield each item of `queue` once its delivery time has passed and forwarding is enabled."""
    for deliver_at, data, interceptor in iter(queue.get, None):
        if (remaining_delay := deliver_at - time.monotonic()) > 0:
            time.sleep(remaining_delay)
        forwarding_enabled.wait()
        yield data, interceptor
    forwarding_enabled.wait()


def _start_thread(function, *args):
    thread = threading.Thread(target=function, args=args, name="proxy", daemon=True)
    thread.start()
    return thread
