"""Acquisition ids and tokens.

The client generates the id, `lf1:<random>:<pid>:<host>`. The grant makes it a token,
`<id>:<fence>`. A fence is a server time in microseconds, so it also gives the age of a lease.
"""

import os
import re
import socket
from binascii import hexlify
from typing import NamedTuple

_TOKEN_PATTERN = re.compile(rb"(lf1:[0-9a-f]{24}:(\d+):([\w.-]*))(?::(\d+))?")


class Token(NamedTuple):
    """The parts of a token. An id has the same parts, but no fence."""

    id: bytes
    pid: int
    host: str
    fence: int | None


def get_process_id() -> bytes:
    """Return `<pid>:<host>`, the part of an id that identifies this process."""
    return b"%d:%b" % (os.getpid(), re.sub(rb"[^\w.-]", b"_", os.fsencode(socket.gethostname())))


def generate_id(process_id: bytes) -> bytes:
    """Return a new, unique acquisition id."""
    # A VM snapshot would duplicate the state of a user-space generator, so ask the kernel.
    return b"lf1:%b:%b" % (hexlify(os.urandom(12)), process_id)


def parse_token(token: bytes) -> Token | None:
    """Parse a token or an id. Return None if it has another format, as a foreign lock's does."""
    if not (match := _TOKEN_PATTERN.fullmatch(token)):
        return None
    acquisition_id, pid, host, fence = match.groups()
    return Token(acquisition_id, int(pid), host.decode(), int(fence) if fence else None)
