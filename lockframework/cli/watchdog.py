"""Starts the watchdog process, which runs `watchdog_program.py`, and sends deadlines to it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from lockframework.cli import watchdog_program


class Watchdog:
    """The write end of the pipe to a running watchdog process."""

    def __init__(self, pipe_fd: int) -> None:
        self._pipe_fd = pipe_fd

    def send_deadline(self, group_id: int, deadline: float) -> None:
        """Schedule SIGKILL for the process group at `deadline`, a `time.monotonic()` value."""
        with suppress(BlockingIOError):  # The pipe fills up if the watchdog has exited.
            os.write(self._pipe_fd, watchdog_program.DEADLINE_MESSAGE.pack(group_id, deadline))


@contextmanager
def start_watchdog() -> Iterator[Watchdog]:
    """Run a watchdog process for the duration of the `with` block."""
    with ExitStack() as exit_stack:
        read_fd, write_fd = os.pipe()
        exit_stack.callback(os.close, write_fd)
        # The read end stays open in this process, so that a write never fails with EPIPE.
        exit_stack.callback(os.close, read_fd)
        os.set_blocking(write_fd, False)
        # The source is passed on stdin, so that the command line does not contain "lockframework"
        # and killing the supervisor by name does not kill the watchdog.
        with open(watchdog_program.__file__, "rb") as source_file:
            process = subprocess.Popen(
                [os.path.realpath(sys.executable), "-IS", "-", str(read_fd)],
                stdin=source_file,
                pass_fds=[read_fd],
                start_new_session=True,
            )
        exit_stack.enter_context(process)
        exit_stack.callback(process.kill)
        yield Watchdog(write_fd)
