"""Runs a command so that its process group outlives neither its deadline nor this process."""

import math
import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from lockframework.cli.errors import CommandError
from lockframework.cli.job_control import handle_group_suspension, reclaim_terminal
from lockframework.cli.output import print_error
from lockframework.cli.process_group import ProcessGroup
from lockframework.cli.watchdog import Watchdog, start_watchdog
from lockframework.util.signal_safe_queue import SignalSafeQueue

# These signals are forwarded to the whole process group, as a terminal would send them.
_GROUP_SIGNALS = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGTSTP,
    signal.SIGWINCH,
)
# These are forwarded only to the command, because they would kill children that have no handler.
_LEADER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
_POLL_INTERVAL = 0.1  # Seconds between checks of the remaining time.
# Seconds that the command's children, such as a `tee` to a log file, may run after it has exited.
_ORPHAN_EXIT_TIMEOUT = 1.0
# A shell uses the same exit statuses.
_EXIT_NOT_EXECUTABLE = 126
_EXIT_NOT_FOUND = 127


class SupervisedProcess:
    """Runs a command in its own process group, forwards signals to it, and enforces a deadline.

    Args:
        command: The program and its arguments.
        grace_period: The seconds between SIGTERM and SIGKILL.

    Attributes:
        has_timed_out: Whether the remaining time ran out before the command exited.

    Raises:
        CommandError: The program does not exist or is not executable.
    """

    def __init__(self, command: Sequence[str], grace_period: float) -> None:
        program = command[0]
        if not shutil.which(program):
            if shutil.which(program, os.F_OK):
                message = f"Cannot run {program!r}: Permission denied"
                raise CommandError(message, _EXIT_NOT_EXECUTABLE)
            raise CommandError(f"Cannot run {program!r}: command not found", _EXIT_NOT_FOUND)
        self.has_timed_out = False
        self._command = command
        self._grace_period = grace_period
        self._kill_deadline = math.inf  # The time.monotonic() value at which SIGKILL is sent.
        self._pending_signals: SignalSafeQueue[int] = SignalSafeQueue()

    def run_command(
        self, variables: Mapping[str, str], get_time_left: Callable[[], float] = lambda: math.inf
    ) -> int:
        """Run the command until its process group is empty or the remaining time runs out.

        The group receives SIGTERM once the remaining time is at most the grace period. It receives
        SIGKILL a grace period later, or sooner if the last nonzero remaining time ends first.

        Args:
            variables: The environment variables to add for the command.
            get_time_left: Returns the seconds for which the command may still run.

        Returns:
            The exit status of the command, or -N if signal N terminated it.
        """
        self._kill_deadline = time.monotonic() + get_time_left()

        def check_timeout() -> bool:
            """Update the deadline, and return whether the grace period has begun."""
            checked_at, time_left = time.monotonic(), get_time_left()
            if time_left:  # After a sudden drop to zero, the command still gets its grace period.
                self._kill_deadline = checked_at + time_left
            return time_left <= self._grace_period

        with ExitStack() as exit_stack:
            self._install_signal_handlers(exit_stack)
            watchdog = exit_stack.enter_context(start_watchdog())
            if check_timeout():  # This process may have been suspended since the grant.
                self.has_timed_out = True
                return -signal.SIGKILL
            group = self._start_group(variables, watchdog)
            exit_stack.callback(reclaim_terminal, group.group_id)
            exit_stack.callback(group.kill_and_wait)
            self._wait_until(group, lambda: check_timeout() or group.has_leader_exited())
            self.has_timed_out = not group.has_leader_exited()
            self._wait_until(
                group, lambda: check_timeout() or group.is_empty(), _ORPHAN_EXIT_TIMEOUT
            )
            if not group.is_empty():
                if not self.has_timed_out:
                    print_error(f"Stopping the processes that {self._command[0]!r} left running")
                self._terminate_group(group)
        return group.exit_status

    def _install_signal_handlers(self, exit_stack: ExitStack) -> None:
        for signal_number in *_GROUP_SIGNALS, *_LEADER_SIGNALS, signal.SIGCHLD:
            # A signal that nohup or a shell set to SIG_IGN must stay ignored in the command too.
            if signal_number == signal.SIGCHLD or signal.getsignal(signal_number) != signal.SIG_IGN:
                previous_handler = signal.signal(signal_number, self._enqueue_signal)
                exit_stack.callback(signal.signal, signal_number, previous_handler)

    def _enqueue_signal(self, signal_number: int, _frame: object) -> None:
        self._pending_signals.put(signal_number)

    def _start_group(self, variables: Mapping[str, str], watchdog: Watchdog) -> ProcessGroup:
        try:
            return ProcessGroup(self._command, variables, watchdog, self._kill_deadline)
        except OSError as error:
            message = f"Cannot run {self._command[0]!r}: {error.strerror}"
            raise CommandError(message, _EXIT_NOT_EXECUTABLE) from error

    def _wait_until(
        self, group: ProcessGroup, condition: Callable[[], bool], timeout: float = math.inf
    ) -> None:
        """Forward signals and reap children until `condition` is true or `timeout` has elapsed."""
        wait_deadline = time.monotonic() + timeout
        while not condition() and (time_left := wait_deadline - time.monotonic()) > 0:
            group.set_watchdog_deadline(self._kill_deadline)
            poll_timeout = min(time_left, self._grace_period / 2, _POLL_INTERVAL)
            signal_number = self._pending_signals.get(poll_timeout)
            if signal_number in _GROUP_SIGNALS:
                group.signal_group(signal_number)
            elif signal_number in _LEADER_SIGNALS:
                group.signal_leader(signal_number)
            stop_signal = group.reap_children()
            # SIGSTOP is not job control: its sender is responsible for sending SIGCONT.
            if stop_signal and stop_signal != signal.SIGSTOP:
                handle_group_suspension(group.group_id, stop_signal)
                if time.monotonic() < self._kill_deadline:
                    group.signal_group(signal.SIGCONT)

    def _terminate_group(self, group: ProcessGroup) -> None:
        """Send SIGTERM and wait for the grace period, unless the deadline has already passed."""
        now = time.monotonic()
        self._kill_deadline = min(self._kill_deadline, now + self._grace_period)
        if now < self._kill_deadline:
            group.signal_group(signal.SIGTERM)
            group.signal_group(signal.SIGCONT)
            self._wait_until(group, group.is_empty, self._kill_deadline - now)
