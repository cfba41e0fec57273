"""A proxy that parses RESP, and applies a `ServiceProfile` to the traffic of a real server."""

import asyncio
import hashlib
import re
import socket
import threading
from collections import deque
from contextlib import suppress

import hiredis

from lockframework.embedded_server import HOST

# A rejected command is replaced with this unknown command, and the server's error is then replaced
# with the profile's. The server thereby keeps the replies of a pipeline in order.
_PLACEHOLDER_COMMAND = b"rejected-by-proxy"
_INFO_REPLY_PATTERN = re.compile(rb"(?:\$\d+\r\n|=\d+\r\ntxt:)(# [A-Z].*)\r\n", re.DOTALL)
_CLOSE_CONNECTION = object()


class RespProxy:
    """A context manager that forwards loopback connections to the server at `port`.

    Args:
        port: The port of the server.
        profile: The `ServiceProfile` to apply.
        ssl_context: If it is given, the proxy terminates TLS.

    Attributes:
        port: The port on which the proxy listens.
    """

    def __init__(self, port, profile, ssl_context=None):
        self.port = None
        self._server_port = port
        self._profile = profile
        self._ssl_context = ssl_context
        self._connections = set()
        self._rewritten_sha_by_sha = {}
        self._loop = self._stop_requested = self._thread = None

    def __enter__(self):
        listener = socket.create_server((HOST, 0))
        self.port = listener.getsockname()[1]
        self._loop, self._stop_requested = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(
            target=self._run_loop, args=(listener,), name="resp-proxy", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._loop.call_soon_threadsafe(self._stop_requested.set)
        self._thread.join()

    def move_address(self, port):
        """Forward new connections to the server at `port`. Open connections stay where they are."""
        self._server_port = port

    def list_connection_passwords(self):
        """Return, for each open connection, the password that it sent last."""
        return [connection.password for connection in self._connections.copy()]

    def close_connections_with_password(self, password):
        """Close the connections that last sent `password`, as when a token expires."""
        for connection in self._connections.copy():
            if connection.password == password:
                self._loop.call_soon_threadsafe(connection.close_sockets)

    def _run_loop(self, listener):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve_until_stopped(listener))

    async def _serve_until_stopped(self, listener):
        server = await asyncio.start_server(
            self._serve_connection, sock=listener, ssl=self._ssl_context, backlog=1024
        )
        await self._stop_requested.wait()
        server.close()

    async def _serve_connection(self, client_reader, client_writer):
        connection = _ProxiedConnection(self._profile, self._rewritten_sha_by_sha, client_writer)
        self._connections.add(connection)
        try:
            with suppress(OSError, asyncio.CancelledError):
                await connection.forward_traffic(client_reader, self._server_port)
        finally:
            connection.close_sockets()
            self._connections.remove(connection)


class _ProxiedConnection:
    """One client connection, and its own connection to the server."""

    def __init__(self, profile, rewritten_sha_by_sha, client_writer):
        self.password = None
        self._profile = profile
        self._rewritten_sha_by_sha = rewritten_sha_by_sha
        self._client_writer = client_writer
        self._server_writer = None
        self._pending_rejections = deque()
        client_socket = client_writer.get_extra_info("socket")
        client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def forward_traffic(self, client_reader, server_port):
        """Forward the traffic in both directions until the connection ends."""
        server_reader, self._server_writer = await asyncio.open_connection(HOST, server_port)
        request_task = asyncio.create_task(self._forward_requests(client_reader))
        try:
            await self._forward_replies(server_reader)
        finally:
            request_task.cancel()

    def close_sockets(self):
        for writer in filter(None, (self._client_writer, self._server_writer)):
            writer.transport.abort()

    async def _forward_requests(self, client_reader):
        parser = hiredis.Reader()
        with suppress(OSError):
            while data := await client_reader.read(1 << 16):
                parser.feed(data)
                commands = [self._rewrite_command(*command) for command in iter(parser.gets, False)]
                self._server_writer.write(b"".join(map(hiredis.pack_command, commands)))
        self._server_writer.close()

    async def _forward_replies(self, server_reader):
        buffer = b""
        while data := await server_reader.read(1 << 16):
            frames, buffer = _split_frames(buffer + data)
            for frame in map(self._rewrite_reply, frames):
                if frame is _CLOSE_CONNECTION or self._client_writer.is_closing():
                    return
                self._client_writer.write(frame)

    def _rewrite_command(self, name, *args):
        profile, name = self._profile, name.upper()
        if name.decode() in profile.unknown_commands:
            if profile.closes_on_unknown_command:
                return self._reject_command(_CLOSE_CONNECTION)
            return self._reject_command(b"-ERR unknown command '%s'\r\n" % name.lower())
        if name == b"AUTH":
            self.password = args[-1].decode()
        elif name == b"HELLO" and b"AUTH" in args:
            self.password = args[args.index(b"AUTH") + 2].decode()
        elif name == b"EVAL" and b"redis." in args[0]:  # Other scripts keep their digests.
            if error := profile.find_script_error(args[0].decode()):
                return self._reject_command(b"-ERR %s\r\n" % error.encode())
            source = profile.script_prelude.encode() + args[0]
            self._rewritten_sha_by_sha[_compute_sha(args[0])] = _compute_sha(source)
            return name, source, *args[1:]
        elif name == b"EVALSHA":
            return name, self._rewritten_sha_by_sha.get(args[0], args[0]), *args[1:]
        return name, *args

    def _reject_command(self, reply):
        self._pending_rejections.append(reply)
        return (_PLACEHOLDER_COMMAND,)

    def _rewrite_reply(self, frame):
        if frame.startswith(b"-"):
            if _PLACEHOLDER_COMMAND in frame:
                return self._pending_rejections.popleft()
            if b"READONLY" in frame and self._profile.closes_on_write_to_replica:
                return _CLOSE_CONNECTION
        elif info_match := _INFO_REPLY_PATTERN.fullmatch(frame):
            text = self._profile.edit_info(info_match[1].decode()).encode()
            return b"$%d\r\n%s\r\n" % (len(text), text)
        return frame


def _compute_sha(source):
    return hashlib.sha1(source).hexdigest().encode()


def _split_frames(buffer):
    """Return the complete RESP2 or RESP3 frames at the start of `buffer`, and the rest of it."""
    frames, start = [], 0
    while (end := _find_frame_end(buffer, start)) is not None:
        frames.append(buffer[start:end])
        start = end
    return frames, buffer[start:]


def _find_frame_end(buffer, offset):
    """Return the offset after the frame that starts at `offset`, or None if it is incomplete."""
    remaining_count = 1
    while remaining_count:
        if (line_end := buffer.find(b"\r\n", offset)) < 0:
            return None
        type_byte, header = buffer[offset : offset + 1], buffer[offset + 1 : line_end]
        offset, remaining_count = line_end + 2, remaining_count - 1
        if type_byte in b"$=!" and int(header) >= 0:
            offset += int(header) + 2
        elif type_byte in b"*~>%":
            remaining_count += max(int(header), 0) * (2 if type_byte == b"%" else 1)
    return offset if offset <= len(buffer) else None
