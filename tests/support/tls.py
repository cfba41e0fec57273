"""Deployments that use TLS and require a client certificate."""

import hashlib
import ssl
import subprocess
from functools import partial

from lockframework.embedded_server import HOST
from tests.support.server import Server
from tests.support.topologies import ClusterNode, SentinelServer, Topology
from tests.support.waiting import wait_until

CLIENT_KEY_PASSWORD = "client key password"
SERVER_NAME = "cache.test"  # It is only compared with certificates, and never resolved.


class Tls(Topology):
    """A standalone server whose certificate is valid for 127.0.0.1, but not for localhost.

    The `redis` settings use its TLS port, and `create_client()` uses its plaintext port.

    Args:
        subject_alt_name: The name in the server certificate, such as `DNS:cache.test`.
        is_self_signed: Whether the server certificate is signed with its own key.
    """

    def __init__(self, *args, subject_alt_name=f"IP:{HOST}", is_self_signed=False, **options):
        super().__init__(*args, **options)
        self._certificate_options = {
            "subject_alt_name": subject_alt_name,
            "is_self_signed": is_self_signed,
        }

    @property
    def fingerprint(self):
        """The SHA-256 fingerprint of the server certificate."""
        certificate = (self.server.directory / "server.crt").read_text()
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()

    @property
    def redis(self):
        directory = self.server.directory
        return self.server.redis | {
            "port": self.server.tls_port,
            "ssl": {
                "enabled": True,
                "ca_file": str(directory / "ca.crt"),
                "cert_file": str(directory / "client.crt"),
                "key_file": str(directory / "client.key"),
                "key_password": CLIENT_KEY_PASSWORD,
            },
        }

    def _start_servers(self):
        self.server = self._add_server(
            server_class=partial(_TlsServer, **self._certificate_options)
        )


class TlsSentinel(Tls):
    """One sentinel that monitors one server, which is enough to test discovery over TLS."""

    @property
    def redis(self):
        nodes = [f"{HOST}:{self.sentinel.tls_port}"]
        sentinel_settings = {"master": "main", "nodes": nodes, "password": self.sentinel.password}
        return super().redis | {"sentinel": sentinel_settings}

    def _start_servers(self):
        super()._start_servers()
        config = [
            f"sentinel monitor main {HOST} {self.server.tls_port} 1",
            f"sentinel auth-pass main {self.password}",
        ]
        sentinel = _TlsSentinelServer(
            "--sentinel", config=config, certificate_directory=self.server.directory
        )
        self.sentinel = self._exit_stack.enter_context(sentinel)


class TlsCluster(Tls):
    """A Cluster of one node that owns every slot. Requires Redis 7."""

    @property
    def redis(self):
        return super().redis | {"cluster": {"nodes": [f"{HOST}:{self.server.tls_port}"]}}

    def _start_servers(self):
        self.server = self._add_server(
            server_class=partial(_TlsClusterNode, **self._certificate_options)
        )
        self.server.run_cluster_command("ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"cluster_state:ok" in self.server.run_cluster_command("INFO"))


class _TlsServer(Server):
    """Uses the certificates in `certificate_directory`. By default it creates its own."""

    def __init__(
        self,
        *extra_args,
        certificate_directory=None,
        subject_alt_name=None,
        is_self_signed=False,
        **options,
    ):
        super().__init__(*extra_args, **options)
        self.tls_port = None
        self._subject_alt_name = subject_alt_name
        self._is_self_signed = is_self_signed
        self._certificate_directory = certificate_directory

    def _build_config_lines(self):
        self.tls_port = self._reserve_port()
        directory = self._certificate_directory or self._create_certificates()
        return [
            *super()._build_config_lines(),
            f"tls-port {self.tls_port}",
            f'tls-ca-cert-file "{directory}/ca.crt"',
            f'tls-cert-file "{directory}/server.crt"',
            f'tls-key-file "{directory}/server.key"',
            "tls-replication yes",
            "tls-cluster yes",
        ]

    def _create_certificates(self):
        """Create the CA, server and client certificates, and return their directory."""
        (self.directory / "openssl.cnf").write_text("[req]\ndistinguished_name=dn\n[dn]\n")
        signing_options = "-CA", "ca.crt", "-CAkey", "ca.key"
        ca_options = (
            "-addext",
            "basicConstraints=critical,CA:TRUE",
            "-addext",
            "keyUsage=keyCertSign",
        )
        self._create_certificate("ca", "-nodes", *ca_options)
        issuer_options = () if self._is_self_signed else signing_options
        self._create_certificate(
            "server",
            "-nodes",
            *issuer_options,
            "-addext",
            f"subjectAltName={self._subject_alt_name}",
        )
        self._create_certificate(
            "client", "-passout", f"pass:{CLIENT_KEY_PASSWORD}", *signing_options
        )
        return self.directory

    def _create_certificate(self, name, *options):
        command = (
            "openssl req -config openssl.cnf -x509 -days 2 -newkey ec "
            f"-pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -keyout {name}.key -out {name}.crt"
        )
        subprocess.run(
            [*command.split(), *options], cwd=self.directory, check=True, capture_output=True
        )


class _TlsSentinelServer(_TlsServer, SentinelServer):
    pass


class _TlsClusterNode(_TlsServer, ClusterNode):
    pass
