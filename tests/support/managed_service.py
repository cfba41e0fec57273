"""An imitation of a managed Redis service: real servers behind a `RespProxy`."""

import ssl
import subprocess
import threading
from contextlib import contextmanager

from lockframework.embedded_server import HOST
from tests.support.resp_proxy import RespProxy
from tests.support.topologies import ClusterNode, Topology
from tests.support.waiting import wait_until

_MAXMEMORY = "100mb"
_EVICTION_INTERVAL = 0.05


class ManagedService(Topology):
    """A deployment that behaves as `profile` describes.

    The `redis` settings connect to the proxy, and `create_client()` connects to the primary.

    Attributes:
        profile: The `ServiceProfile`.
        primary: The server to which the proxy forwards new connections.
        proxy: The `RespProxy`.
        certificate_path: The path of the proxy's certificate, or None if it does not use TLS.
    """

    def __init__(self, profile):
        super().__init__("--maxmemory", _MAXMEMORY, "--maxmemory-policy", profile.eviction_policy)
        self.profile = profile
        self.primary = self.proxy = self.certificate_path = None

    @property
    def default_redis(self):
        """The `RedisSettings` keywords for the address and the password only."""
        if self.profile.uses_cluster_api:
            return {"cluster": {"nodes": [f"{HOST}:{self.proxy.port}"]}, "password": self.password}
        return {"host": HOST, "port": self.proxy.port, "password": self.password}

    @property
    def redis(self):
        settings = self.default_redis | self.profile.redis_settings
        if name := self.profile.certificate_name:
            settings["ssl"] = {"ca_file": str(self.certificate_path), "server_name": name}
        return settings

    def get_primary(self, key=None):
        return self.primary

    def run_failover(self):
        """Exchange the roles of the primary and the replica, and move the address, with no restart.

        Open connections stay on the demoted server.
        """
        old_primary = self.primary
        (self.primary,) = wait_until(lambda: self.get_replicas(old_primary))
        self.primary.admin.replicaof("NO", "ONE")
        old_primary.admin.replicaof(HOST, self.primary.port)
        self.proxy.move_address(self.primary.port)

    def evict_keys(self):
        """Make the primary evict every key that its policy allows. Return the number of keys."""
        # The server runs one pipeline without interruption, so no other client gets an OOM error.
        pipeline = self.primary.admin.pipeline(transaction=False)
        pipeline.info("stats").config_set("maxmemory", 1).ping()
        pipeline.config_set("maxmemory", _MAXMEMORY).info("stats")
        stats_before, *_, stats_after = pipeline.execute()
        return stats_after["evicted_keys"] - stats_before["evicted_keys"]

    @contextmanager
    def apply_eviction_pressure(self):
        """Call `evict_keys` periodically for the duration of a `with` block."""
        stop_requested = threading.Event()

        def evict_until_stopped():
            while not stop_requested.wait(_EVICTION_INTERVAL):
                self.evict_keys()

        thread = threading.Thread(target=evict_until_stopped)
        thread.start()
        try:
            yield
        finally:
            stop_requested.set()
            thread.join()

    def _start_servers(self):
        profile = self.profile
        if profile.is_sharded:
            self.primary = self._add_server(server_class=ClusterNode)
            self.primary.run_cluster_command("ADDSLOTSRANGE", 0, 16383)
        elif profile.has_replica:
            self.primary = self._add_primary_with_replicas(1)
        else:
            self.primary = self._add_server()
        for server in self.servers:  # This removes the time limit of an eviction run.
            server.admin.config_set("maxmemory-eviction-tenacity", 100)
        ssl_context = self._create_ssl_context() if profile.certificate_name else None
        proxy = RespProxy(self.primary.port, profile, ssl_context)
        self.proxy = self._exit_stack.enter_context(proxy)
        if profile.is_sharded:
            self.primary.admin.config_set("cluster-announce-ip", HOST)
            self.primary.admin.config_set("cluster-announce-port", self.proxy.port)
            wait_until(lambda: b"cluster_state:ok" in self.primary.run_cluster_command("INFO"))

    def _create_ssl_context(self):
        directory, name = self.primary.directory, self.profile.certificate_name
        (directory / "openssl.cnf").write_text("[req]\ndistinguished_name=dn\n[dn]\n")
        command = (
            "openssl req -config openssl.cnf -x509 -days 2 -nodes -newkey ec "
            f"-pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -addext subjectAltName=DNS:{name} "
            "-keyout proxy.key -out proxy.crt"
        )
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
        self.certificate_path = directory / "proxy.crt"
        ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ssl_context.load_cert_chain(self.certificate_path, directory / "proxy.key")
        return ssl_context
