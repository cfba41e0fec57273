"""A TCP proxy that adds latency. It runs in a separate process to keep its timing accurate."""

import multiprocessing
import select
import socket
from collections import deque
from contextlib import contextmanager, suppress
from time import monotonic


@contextmanager
def add_latency(redis_settings, round_trip_time):
    """Yield settings that reach the server through a proxy that adds `round_trip_time` seconds."""
    with socket.create_server((redis_settings["host"], 0)) as listener:
        server_address = redis_settings["host"], redis_settings["port"]
        proxy_process = multiprocessing.get_context("fork").Process(
            target=_forward_with_delay,
            args=(listener, server_address, round_trip_time / 2),
            daemon=True,
        )
        proxy_process.start()
        try:
            yield redis_settings | {"port": listener.getsockname()[1]}
        finally:
            proxy_process.kill()
            proxy_process.join()


def _forward_with_delay(listener, server_address, delay):
    peer_by_socket, pending_chunks = {}, deque()
    while True:
        timeout = max(pending_chunks[0][0] - monotonic(), 0) if pending_chunks else None
        for readable in select.select([listener, *peer_by_socket], [], [], timeout)[0]:
            if readable is listener:
                client_socket = listener.accept()[0]
                server_socket = socket.create_connection(server_address)
                peer_by_socket |= {client_socket: server_socket, server_socket: client_socket}
                for connection in (client_socket, server_socket):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            elif readable in peer_by_socket:
                if data := _receive_chunk(readable):
                    pending_chunks.append((monotonic() + delay, peer_by_socket[readable], data))
                else:
                    for connection in (
                        peer_by_socket.pop(peer_by_socket[readable]),
                        peer_by_socket.pop(readable),
                    ):
                        connection.close()
        while pending_chunks and pending_chunks[0][0] <= monotonic():
            _, connection, data = pending_chunks.popleft()
            with suppress(OSError):
                connection.sendall(data)


def _receive_chunk(connection):
    with suppress(OSError):
        return connection.recv(65536)
