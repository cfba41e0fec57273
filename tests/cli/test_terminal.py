"""Tests of the commands under an interactive shell on a pseudo-terminal."""

import os
import select
import shlex
import signal
import subprocess

import pytest

from tests.cli.conftest import CLI_COMMAND, is_process_running, wait_for_pid_file
from tests.support import wait_until

CTRL_C, CTRL_Z = "\x03", "\x1a"
CLI_COMMAND_LINE = shlex.join(CLI_COMMAND)


class Terminal:
    def __init__(self, fd):
        self.fd = fd
        self._unread_output = ""

    def send_keys(self, keys):
        os.write(self.fd, keys.encode())

    def read_until(self, text):
        """Wait until `text` is printed, and return the output that precedes it."""

        def has_printed_text():
            while select.select([self.fd], [], [], 0)[0]:
                self._unread_output += os.read(self.fd, 4096).decode(errors="replace")
            return text in self._unread_output

        try:
            wait_until(has_printed_text, timeout=30)
        except AssertionError:
            pytest.fail(f"{text!r} is not in {self._unread_output!r}")
        preceding_output, _, self._unread_output = self._unread_output.partition(text)
        return preceding_output


@pytest.fixture
def terminal():
    master_fd, slave_fd = os.openpty()

    def attach_terminal():
        os.login_tty(slave_fd)
        for signal_number in signal.SIGINT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU:
            signal.signal(signal_number, signal.SIG_DFL)

    variables = {"PATH": os.environ["PATH"], "PS1": "ready> ", "TERM": "xterm", "HISTFILE": ""}
    variables["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    with subprocess.Popen(["bash", "--norc", "-i"], env=variables, preexec_fn=attach_terminal):
        os.close(slave_fd)
        terminal = Terminal(master_fd)
        terminal.read_until("ready> ")
        yield terminal
        os.close(master_fd)


def test_run_command_reads_terminal_and_supports_suspend_and_resume(locks, terminal):
    script = "echo $$ > child; while read line; do echo got-$line; done"
    terminal.send_keys(f"{CLI_COMMAND_LINE} run a -- sh -c '{script}'\n")
    wait_for_pid_file("child")
    terminal.send_keys("one\n")
    terminal.read_until("got-one")
    terminal.send_keys(CTRL_Z)
    terminal.read_until("Stopped")
    terminal.send_keys("fg\n")
    wait_until(lambda: os.tcgetpgrp(terminal.fd) == wait_for_pid_file("child"))
    terminal.send_keys("two\n")
    terminal.read_until("got-two")
    terminal.send_keys(CTRL_C)
    terminal.read_until("ready> ")
    terminal.send_keys("echo status-$?\n")
    terminal.read_until("status-130")
    assert locks.inspect("a").kind == "free"


def test_ctrl_c_terminates_command_and_calling_script(locks, terminal):
    with open("script", "w") as script:
        print(f"{CLI_COMMAND_LINE} run a -- sh -c 'echo $$ > child; exec sleep 60'", file=script)
        print("echo script-continued", file=script)
    terminal.send_keys("bash script\n")
    child_pid = wait_for_pid_file("child")
    terminal.send_keys(CTRL_C)
    assert "script-continued" not in terminal.read_until("ready> ")
    assert not is_process_running(child_pid)
    assert locks.inspect("a").kind == "free"


def test_top_resumes_updates_after_outage(standalone, proxy, write_config, locks, terminal):
    write_config(standalone.redis | {"port": proxy.port})
    terminal.send_keys(f"{CLI_COMMAND_LINE} top --interval 50ms\n")
    terminal.read_until("0 held")
    proxy.refuse_connections()
    terminal.read_until("Trying again")
    with locks.lock("[red]\x1b[2J"):
        proxy.accept_connections()
        terminal.read_until(r"[red]\x1b[2J")
    terminal.send_keys(CTRL_C)
    assert "Traceback" not in terminal.read_until("ready> ")
