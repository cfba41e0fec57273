"""A private Redis server for demos and tests.

Locks on a private server do not exclude other processes, so it is never used as a fallback for
the configured server.
"""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Self
from weakref import WeakSet

from pydantic import SecretStr
from redis import Redis, RedisError

from lockframework.config.settings import RedisSettings
from lockframework.errors import ConfigError
from lockframework.protocol.epoch import get_recovered_marker

HOST = "127.0.0.1"
_STARTUP_TIMEOUT = 20
_STARTUP_POLL_INTERVAL = 0.002

# The watchdog waits for EOF on its stdin pipe, which occurs however the owning process exits. It
# then deletes the server's directory and kills its own process group, which includes the server.
# It ignores SIGHUP because the kernel sends that to an orphaned group with a suspended member.
_WATCHDOG_SCRIPT = """trap '' HUP INT TERM; read _; rm -rf "$1"; kill -s KILL 0"""
_watchdog_pipes: WeakSet[IO[bytes]] = WeakSet()


class EmbeddedServer:
    """Runs `redis-server` or `valkey-server` from PATH for the duration of a `with` block.

    The server listens on the loopback interface and persists nothing. It has a random password,
    because any local user can connect to a loopback port. Entering the block raises ConfigError if
    no executable is found or the server does not start.

    Args:
        *extra_args: Command-line arguments for the server, such as `"--maxmemory", "10mb"`.

    Attributes:
        password: The password of the default user.
        port: The TCP port. It is assigned when the block is entered.
        directory: The temporary working directory. It is assigned when the block is entered.
    """

    def __init__(self, *extra_args: str) -> None:
        self._extra_args = extra_args
        self.password = secrets.token_hex(16)
        # `__enter__` assigns the remaining fields.
        self.port: int
        self.directory: Path
        self._executable: str
        self._owner_pid: int
        self._process_group_id: int
        self._process: subprocess.Popen[bytes]
        self._cleanup: ExitStack

    @property
    def pid(self) -> int:
        """The process id of the server."""
        return self._process.pid

    @property
    def url(self) -> str:
        """The `redis://` URL of the server, including the password."""
        return f"redis://:{self.password}@{HOST}:{self.port}"

    @property
    def settings(self) -> RedisSettings:
        """The settings for connecting to the server."""
        return RedisSettings(host=HOST, port=self.port, password=SecretStr(self.password))

    def __enter__(self) -> Self:
        self._executable = _find_executable()
        self._owner_pid = os.getpid()
        with ExitStack() as self._cleanup:
            self.port = self._reserve_port()
            self.directory = Path(tempfile.mkdtemp(prefix="lockframework-"))
            self._start_watchdog()
            # Only this user can read the directory. A password on the command line would be
            # visible to all users.
            (self.directory / "redis.conf").write_text("\n".join(self._build_config_lines()) + "\n")
            self._start_process()
            self._mark_as_new()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if os.getpid() == self._owner_pid:
            self._cleanup.close()

    def _mark_as_new(self) -> None:
        """Spare clients the recovery period, because no earlier server had leases."""
        with Redis.from_url(self.url) as client:
            for run_id in str(client.info("server")["run_id"]), "":
                client.script_load(get_recovered_marker(run_id).decode())

    def _build_config_lines(self) -> list[str]:
        """Return the lines of redis.conf."""
        return [f"bind {HOST}", f"port {self.port}", f"requirepass {self.password}", 'save ""']

    def _reserve_port(self) -> int:
        """Return a port that the kernel assigns to no other socket until the block ends.

        The reserving socket never listens, so the server can bind the same port. BSD allows that
        only if the two addresses differ, so the reservation uses the wildcard address.
        """
        reserving_socket = self._cleanup.enter_context(socket.socket())
        reserving_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserving_socket.bind(("", 0))
        return int(reserving_socket.getsockname()[1])

    def _start_watchdog(self) -> None:
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "watchdog", self.directory],
            stdin=subprocess.PIPE,
            # A separate group does not receive Ctrl-C, so the owner can use Redis while it exits.
            process_group=0,
        )
        assert watchdog.stdin
        _watchdog_pipes.add(watchdog.stdin)
        self._process_group_id = watchdog.pid
        self._cleanup.enter_context(watchdog)

    def _start_process(self) -> None:
        """Start the server process, and wait until it replies to PING."""
        log_path = self.directory / "redis.log"
        with log_path.open("ab") as log_file:
            self._process = subprocess.Popen(
                [self._executable, self.directory / "redis.conf", *self._extra_args],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                process_group=self._process_group_id,
            )
        self._cleanup.callback(self._process.wait)
        self._cleanup.callback(self._process.kill)
        deadline = time.monotonic() + _STARTUP_TIMEOUT
        while error := self._try_ping():
            if self._process.poll() is not None or time.monotonic() > deadline:
                output = log_path.read_text(errors="replace")
                raise ConfigError(f"{self._executable} did not start. Output:\n{output}") from error
            time.sleep(_STARTUP_POLL_INTERVAL)

    def _try_ping(self) -> RedisError | None:
        """Send PING, and return the error, or None if the server replied."""
        try:
            with Redis.from_url(self.url) as client:
                client.ping()
        except RedisError as error:
            return error
        return None


def _find_executable() -> str:
    if path := shutil.which("redis-server") or shutil.which("valkey-server"):
        return os.path.abspath(path)
    raise ConfigError(
        "Neither redis-server nor valkey-server is on PATH. Install one, for example with "
        "`apt install redis-server`, `brew install redis` or "
        "`conda install -c conda-forge redis-server`."
    )


def _close_watchdog_pipes() -> None:
    """Close a forked child's copies of the pipes, which would keep the parent's servers running."""
    for pipe in _watchdog_pipes:
        pipe.close()


os.register_at_fork(after_in_child=_close_watchdog_pipes)
