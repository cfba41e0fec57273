"""Starts, signals and reaps the process group of a command."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from lockframework.cli.watchdog import Watchdog


class ProcessGroup:
    """A command and its descendants. The constructor starts the command as the group leader.

    Args:
        command: The program and its arguments.
        variables: The environment variables to add to those of this process.
        watchdog: Kills the group at the deadline.
        deadline: The initial deadline, as a `time.monotonic()` value.

    Raises:
        OSError: The command cannot be started.
    """

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        watchdog: Watchdog,
        deadline: float,
    ) -> None:
        self._watchdog = watchdog
        self._leader = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            # The command inherits the descriptors that the shell opened. Those that this process
            # opened are close-on-exec.
            close_fds=False,
            # As the leader, a command that calls setpgid, such as `timeout`, stays in the group.
            process_group=0,
            # The child registers itself before exec, so the command never runs without a deadline.
            preexec_fn=lambda: watchdog.send_deadline(os.getpid(), deadline),
        )
        self.group_id = self._leader.pid

    @property
    def exit_status(self) -> int:
        """The exit status of the reaped leader, or -N if signal N terminated it."""
        return self._leader.returncode

    def has_leader_exited(self) -> bool:
        """Return whether the leader has exited and has been reaped."""
        return self._leader.returncode is not None

    def is_empty(self) -> bool:
        """Return whether the leader has exited and no process that can be signaled remains."""
        return self.has_leader_exited() and not self.signal_group(0)

    def set_watchdog_deadline(self, deadline: float) -> None:
        """Replace the time at which the watchdog kills the group."""
        self._watchdog.send_deadline(self.group_id, deadline)

    def signal_group(self, signal_number: int) -> bool:
        """Signal every member. Return False if there is none that this process may signal."""
        try:
            os.killpg(self.group_id, signal_number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def signal_leader(self, signal_number: int) -> None:
        """Signal only the leader, unless it has exited."""
        if not self.has_leader_exited():
            with suppress(PermissionError):
                os.kill(self._leader.pid, signal_number)

    def reap_children(self) -> int | None:
        """Reap exited children without blocking. Return the signal if the leader was suspended."""
        if self.has_leader_exited():
            # As PID 1 of a container, this process becomes the parent of the leader's orphans.
            with suppress(ChildProcessError):
                while os.waitpid(-self.group_id, os.WNOHANG)[0]:
                    pass
            return None
        # Popen.poll is not used, because it does not report a suspended process.
        pid, wait_status = os.waitpid(self._leader.pid, os.WNOHANG | os.WUNTRACED)
        if not pid:
            return None
        if os.WIFSTOPPED(wait_status):
            return os.WSTOPSIG(wait_status)
        self._leader.returncode = os.waitstatus_to_exitcode(wait_status)
        return None

    def kill_and_wait(self) -> None:
        """Send SIGKILL to the group, and wait for the leader to exit."""
        self.signal_group(signal.SIGKILL)
        self._leader.wait()
