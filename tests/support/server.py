"""One server process that can be paused, killed and restarted."""

import os
import signal
from functools import cache

import redis
from redis.backoff import ConstantBackoff, NoBackoff
from redis.retry import Retry

from lockframework.embedded_server import HOST, EmbeddedServer


class Server(EmbeddedServer):
    """An `EmbeddedServer` with fault injection.

    Args:
        *extra_args: Command-line arguments of the server.
        password: The password of the server. The default is random.
        config: Lines to append to the configuration file, which a sentinel may later rewrite.

    Attributes:
        admin: A client with all permissions, created when the server starts.
    """

    def __init__(self, *extra_args, password=None, config=()):
        super().__init__(*extra_args)
        self.password = password or self.password
        self.admin = None
        self.is_paused = False
        self._config_lines = config

    def __repr__(self):
        return f"<{type(self).__name__} {self.address}>"

    def __enter__(self):
        super().__enter__()
        self.admin = self.create_client()
        return self

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def redis(self):
        """The `RedisSettings` keywords that connect to this server."""
        return {"host": HOST, "port": self.port, "password": self.password}

    @property
    def is_running(self):
        return self._process.poll() is None and not self.is_paused

    def create_client(self, **options):
        """Return a new client with all permissions, which is closed when the server stops."""
        client = redis.Redis(**self.redis | {"retry": Retry(NoBackoff(), 0)} | options)
        self._cleanup.callback(client.close)
        return client

    def get_replication_info(self):
        # Retry, because sentinels disconnect the clients of a server whose role they change.
        retry = Retry(ConstantBackoff(0.01), 10)
        return retry.call_with_retry(lambda: self.admin.info("replication"), lambda _: None)

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)
        if self.is_running:
            os.waitpid(self.pid, os.WUNTRACED)
            self.is_paused = True

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
        self.is_paused = False

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.is_paused = False

    def restart(self):
        """Kill the server, and start it again on the same port with only its persisted data."""
        self.kill()
        self._start_process()

    def _build_config_lines(self):
        return [
            *super()._build_config_lines(),
            f"masterauth {self.password}",
            # Replication is diskless on the primary and on the replica. Otherwise a restart would
            # load the RDB file of the last full sync.
            "repl-diskless-sync yes",
            "repl-diskless-sync-delay 0",
            "repl-diskless-load swapdb",
            *self._config_lines,
        ]


@cache
def get_server_version():
    """Return the Redis version that the server on PATH is compatible with, such as `(7, 0, 15)`."""
    with Server() as server:
        return tuple(map(int, server.admin.info("server")["redis_version"].split(".")))
