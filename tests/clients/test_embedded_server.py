"""The embedded server is private to its owner, and runs only during the owner's `with` block."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis

from lockframework.clients.sync_client import create_client
from lockframework.embedded_server import EmbeddedServer
from lockframework.errors import ConfigError
from tests.support import wait_until

OWNER_SCRIPT = """
import os, signal, sys
from lockframework.embedded_server import EmbeddedServer
with EmbeddedServer() as server:
    {}
    print(server.url, server.port, server.pid, server.directory, flush=True)
    sys.stdin.read()
"""


@contextmanager
def start_owner_process(statement="pass"):
    """Start a process, in a new process group, that starts a server and executes `statement`.

    The process and its forked children run until the block ends.
    """
    with subprocess.Popen(
        [sys.executable, "-c", OWNER_SCRIPT.format(statement)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        url, port, pid, directory = process.stdout.readline().split()
        yield process, url, int(port), int(pid), Path(directory)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ping_server(url):
    with redis.Redis.from_url(url) as client:
        return client.ping()


def test_server_runs_during_block_and_is_removed_afterwards():
    with EmbeddedServer("--maxmemory", "10mb") as server, create_client(server.settings) as client:
        assert client.info("server")["process_id"] == server.pid
        assert client.config_get("maxmemory") == {"maxmemory": "10485760"}
        assert client.config_get("save") == {"save": ""}
    assert not is_listening(server.port)
    assert not server.directory.exists()


def test_server_requires_password_and_uses_loopback_and_private_directory():
    with EmbeddedServer() as server:
        with pytest.raises(redis.AuthenticationError):
            ping_server(f"redis://127.0.0.1:{server.port}")
        assert server.directory.stat().st_mode & 0o077 == 0
        with redis.Redis.from_url(server.url) as client:
            assert client.config_get("bind") == {"bind": "127.0.0.1"}


def test_missing_executable_raises_error_with_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="apt install redis-server"), EmbeddedServer():
        pass


def test_startup_failure_raises_error_with_server_output():
    server = EmbeddedServer("--no-such-option", "1")
    with pytest.raises(ConfigError, match="no-such-option"), server:
        pass
    assert not server.directory.exists()


@pytest.mark.parametrize(
    "statement",
    [
        "pass",
        "os.kill(server.pid, signal.SIGSTOP)",
        "os.fork() or (sys.stdin.read(), os._exit(0))",
    ],
    ids=["running_server", "suspended_server", "surviving_forked_child"],
)
def test_server_stops_when_owner_process_is_killed(statement):
    with start_owner_process(statement) as (process, _, port, _, directory):
        process.kill()
        wait_until(lambda: not directory.exists() and not is_listening(port))


def test_server_keeps_running_when_forked_child_exits_block():
    with start_owner_process("os.waitpid(os.fork() or sys.exit(), 0)") as (_, url, _, _, directory):
        assert ping_server(url)
        assert directory.exists()


def test_server_keeps_running_when_owner_group_receives_sigint():
    # A Python signal handler is delayed if the signal arrives just before a blocking read. The
    # wakeup file descriptor is written immediately.
    statement = (
        "signal.signal(signal.SIGINT, lambda *_: None); "
        "os.set_blocking(1, False); signal.set_wakeup_fd(1)"
    )
    with start_owner_process(statement) as (process, url, _, pid, _):
        os.killpg(process.pid, signal.SIGINT)
        assert ord(process.stdout.read(1)) == signal.SIGINT
        assert os.getpgid(pid) != process.pid
        assert ping_server(url)
