"""Terminal job control for a command that runs in its own process group.

This process's group stays in the foreground until the command is suspended for using the terminal.
Until then, Ctrl-C reaches the calling script, and a pager later in the pipeline can read keys.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def handle_group_suspension(group_id: int, stop_signal: int) -> None:
    """Block until the process group, which `stop_signal` suspended, should be continued."""
    needs_terminal = stop_signal in (signal.SIGTTIN, signal.SIGTTOU)
    if needs_terminal and _transfer_terminal(os.getpgrp(), group_id):
        return
    # Suspend this process too, so that the shell reports the job as stopped. The shell continues
    # it on `fg` or `bg`.
    had_terminal = reclaim_terminal(group_id)
    uses_terminal = had_terminal or needs_terminal
    with _override_signal_handler(stop_signal, signal.SIG_DFL):
        os.kill(0 if uses_terminal else os.getpid(), stop_signal)
    if uses_terminal:
        _transfer_terminal(os.getpgrp(), group_id)


def reclaim_terminal(group_id: int) -> bool:
    """If `group_id` is the foreground group, replace it with this process's and return True."""
    return _transfer_terminal(group_id, os.getpgrp())


def _transfer_terminal(from_group_id: int, to_group_id: int) -> bool:
    """Change the foreground group. Return False unless `from_group_id` was in the foreground."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == from_group_id:
            # tcsetpgrp raises SIGTTOU if this process is in the background.
            with _override_signal_handler(signal.SIGTTOU, signal.SIG_IGN):
                os.tcsetpgrp(terminal.fileno(), to_group_id)
            return True
    return False


@contextmanager
def _override_signal_handler(signal_number: int, handler: signal.Handlers) -> Iterator[None]:
    previous_handler = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)
