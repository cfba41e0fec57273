"""Fixtures that run a sample as `lockframework sandbox` does: in a subprocess, on a new server."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from lockframework import LockContainer
from lockframework.embedded_server import HOST, EmbeddedServer
from tests.support import wait_until

SAMPLES_DIRECTORY = Path(__file__).parents[2] / "samples"
PROCESS_TIMEOUT = 60


class SampleProcess(subprocess.Popen):
    """A running sample whose stdout and stderr are written to `log_path`."""

    def __init__(self, name, args, log_path, **environment):
        self._log_path = log_path
        with log_path.open("w") as log_file:
            super().__init__(
                [sys.executable, SAMPLES_DIRECTORY / f"{name}.py", *args],
                cwd=log_path.parent,
                env=os.environ | {"HOME": str(log_path.parent), **environment},
                stdout=log_file,
                stderr=log_file,
                process_group=0,
            )

    @property
    def output(self):
        return self._log_path.read_text()

    def wait_for_output(self, text, min_count=1):
        def has_output():
            assert self.poll() is None, self.output
            return self.output.count(text) >= min_count

        wait_until(has_output, PROCESS_TIMEOUT)

    def wait_for_exit(self):
        """Assert that the process exits with status 0, and return its output."""
        assert self.wait(PROCESS_TIMEOUT) == 0, self.output
        return self.output

    def terminate_and_wait(self):
        self.terminate()
        return self.wait_for_exit()

    def __exit__(self, *exc_info):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        print(self.output)  # pytest shows this output if the test fails.


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    """Start the server that the samples use, and return a container that connects to it."""
    with EmbeddedServer() as server:
        monkeypatch.setenv("LOCKFRAMEWORK_REDIS_URL", server.url)
        monkeypatch.syspath_prepend(SAMPLES_DIRECTORY)
        monkeypatch.chdir(tmp_path)
        container = LockContainer.from_file()
        yield container
        container.shutdown_resources()


@pytest.fixture
def start_sample(sandbox, tmp_path):
    """Return a function that starts a sample by name. The process is killed after the test."""

    def start_process(name, *args, **environment):
        log_path = tmp_path / f"{len(list(tmp_path.iterdir()))}.log"
        return exit_stack.enter_context(SampleProcess(name, args, log_path, **environment))

    with ExitStack() as exit_stack:
        yield start_process


@pytest.fixture
def http_client():
    """Reserve a port and return an HTTP client for it.

    Each request opens a new connection, so that it can reach any worker.
    """
    with socket.socket() as reserved_socket:
        reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved_socket.bind(("", 0))
        with httpx.Client(
            base_url=f"http://{HOST}:{reserved_socket.getsockname()[1]}",
            headers={"Connection": "close"},
            timeout=30,
            trust_env=False,
        ) as client:
            yield client
