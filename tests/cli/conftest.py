"""Fixtures that run the command line in this process (`run_cli`) or in a child (`spawn_cli`)."""

import io
import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from lockframework.cli import main
from tests.support import wait_until

CLI_COMMAND = (sys.executable, "-m", "lockframework")


class CliResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def rows(self):
        return [line.split() for line in self.stdout.splitlines()]


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    """Avoid the example configuration, whose Redis address is not a test server."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_config(prefix):
    """Return a function that writes the application.yml that the commands load."""

    def write_config(redis, **lock):
        settings = {"redis": redis, "lock": {"prefix": prefix, **lock}}
        Path("application.yml").write_text(yaml.safe_dump(settings))

    return write_config


@pytest.fixture
def locks(standalone, write_config, create_container):
    """Configure the commands for `standalone`, and return another client of that server."""
    write_config(standalone.redis)
    return create_container(standalone.redis).locks()


@pytest.fixture
def run_cli(capfd, monkeypatch):
    logger = logging.getLogger("lockframework")
    level, handlers = logger.level, logger.handlers[:]
    signal_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in (signal.SIGHUP, signal.SIGTERM)
    }

    def run_cli(*args, stdin=""):
        monkeypatch.setattr("sys.argv", ["lockframework", *args])
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin) if isinstance(stdin, str) else stdin)
        capfd.readouterr()
        try:
            with pytest.raises(SystemExit) as exc_info:
                main()
        finally:
            logger.setLevel(level)
            logger.handlers[:] = handlers
            for signal_number, handler in signal_handlers.items():
                signal.signal(signal_number, handler)
        return CliResult(exc_info.value.code, *capfd.readouterr())

    return run_cli


@pytest.fixture
def spawn_cli():
    processes = []

    def spawn_cli(*args):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # If pytest is a shell's background job, it ignores SIGINT, and a child would inherit that.
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(
            subprocess.Popen([*CLI_COMMAND, *args], text=True, start_new_session=True, **pipes)
        )
        signal.signal(signal.SIGINT, previous_handler)
        return processes[-1]

    yield spawn_cli
    for process in processes:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def is_process_running(pid):
    """Return False for a zombie too, because a container may have no process that reaps it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def wait_for_pid_file(file_name):
    """Return the pid that a command writes with `echo $$ > file_name`."""
    path = Path(file_name)
    return int(wait_until(lambda: path.exists() and path.read_text(), timeout=30))
