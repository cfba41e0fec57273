"""A standalone program that kills a process group if its supervisor exits or stops responding.

Its argument is the file descriptor of a pipe. Each message on the pipe contains a process group id
and a deadline, and replaces the previous message. The program kills the group at the deadline, or
when the pipe closes. It imports only the standard library, so that it starts quickly.
"""

import os
import select
import signal
import struct
import sys
import time
from contextlib import suppress

DEADLINE_MESSAGE = struct.Struct("qd")  # The process group id, and a time.monotonic() value.
# In seconds. select() rejects an infinite timeout, and a running supervisor writes far more often.
_MAX_SELECT_TIMEOUT = 86400.0


def run_watchdog(pipe_fd: int) -> None:
    """Read messages until the deadline passes or the pipe closes, then kill the process group."""
    # A service manager such as systemd signals every process of a service, including this one.
    for signal_number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, signal.SIG_IGN)
    group_id, timeout = 0, _MAX_SELECT_TIMEOUT
    while select.select([pipe_fd], [], [], timeout)[0]:
        if not (message := os.read(pipe_fd, DEADLINE_MESSAGE.size)):
            break
        group_id, deadline = DEADLINE_MESSAGE.unpack(message)
        timeout = min(max(deadline - time.monotonic(), 0), _MAX_SELECT_TIMEOUT)
    if group_id:
        with suppress(OSError):
            os.killpg(group_id, signal.SIGKILL)


if __name__ == "__main__":
    run_watchdog(int(sys.argv[1]))
