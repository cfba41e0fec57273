"""The TLS context of every connection.

redis-py's own contexts can neither verify a name other than the host nor pin a certificate.
"""

import hashlib
import os
import socket
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any

from lockframework.config import SslSettings
from lockframework.errors import ConfigError


def require_readable_files(settings: SslSettings) -> None:
    """Raise ConfigError if a TLS file cannot be read.

    The connection error for a missing file would not include the file's name.
    """
    for setting_name, path in _get_paths_by_setting_name(settings).items():
        try:
            open(path, "rb").close()
        except OSError as error:
            absolute_path = str(Path(path).absolute())
            raise ConfigError(
                f"ssl.{setting_name}: cannot read {absolute_path!r}: {error.strerror}"
            ) from None


def get_ssl_context(settings: SslSettings) -> ssl.SSLContext:
    """Return a shared context, which is rebuilt when one of its files changes."""
    file_stats = map(os.stat, _get_paths_by_setting_name(settings).values())
    return _create_context(settings, tuple((stat.st_ino, stat.st_mtime_ns) for stat in file_stats))


def start_tls(settings: SslSettings, tcp_socket: socket.socket, connection: Any) -> ssl.SSLSocket:
    """Perform the TLS handshake on `tcp_socket`, which the synchronous `connection` has opened."""
    context = get_ssl_context(settings)
    tcp_socket.settimeout(connection.socket_connect_timeout)
    server_name = settings.server_name or connection.host
    tls_socket = context.wrap_socket(tcp_socket, server_hostname=server_name)
    tls_socket.settimeout(connection.socket_timeout)
    return tls_socket


def _get_paths_by_setting_name(settings: SslSettings) -> dict[str, str]:
    paths = {
        "ca-file": settings.ca_file,
        "cert-file": settings.cert_file,
        "key-file": settings.key_file,
    }
    return {setting_name: path for setting_name, path in paths.items() if path}


@lru_cache(maxsize=16)  # Loading the system's certificates takes tens of milliseconds.
def _create_context(settings: SslSettings, file_versions: object) -> ssl.SSLContext:
    if settings.fingerprints or settings.cert_reqs == "none":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    else:  # For a client, OpenSSL treats "optional" as "required".
        context = ssl.create_default_context()
        context.check_hostname = settings.check_hostname
        if settings.ca_file:
            context.load_verify_locations(settings.ca_file)
    if settings.fingerprints:
        _pin_certificates(context, settings.fingerprints)
    if settings.cert_file:
        # With a password of None, OpenSSL would prompt on the terminal for an encrypted key.
        password = settings.key_password.get_secret_value() if settings.key_password else ""
        context.load_cert_chain(settings.cert_file, settings.key_file, password)
    return context


def _pin_certificates(context: ssl.SSLContext, fingerprints: tuple[str, ...]) -> None:
    """Check the fingerprint as part of the handshake, so that no password is sent before it."""

    def verify_fingerprint(certificate: bytes | None) -> None:
        fingerprint = hashlib.sha256(certificate or b"").hexdigest()
        if fingerprint not in fingerprints:
            raise ssl.SSLCertVerificationError(
                ssl.SSL_ERROR_SSL,
                f"certificate verify failed: its SHA-256 fingerprint {fingerprint} is not in "
                "ssl.fingerprints",
            )

    class PinnedSocket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            verify_fingerprint(self.getpeercert(binary_form=True))

    class PinnedObject(ssl.SSLObject):  # asyncio uses this class.
        def do_handshake(self) -> None:
            super().do_handshake()
            verify_fingerprint(self.getpeercert(binary_form=True))

    context.sslsocket_class = PinnedSocket
    context.sslobject_class = PinnedObject
