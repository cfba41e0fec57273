"""Opens the sockets of the lock engine."""

from weakref import WeakSet

from redis import CredentialProvider

from lockframework.clients.options import build_connection_options, get_endpoint
from lockframework.config import Address, RedisSettings
from lockframework.transport.resp_socket import RespSocket


class Connector:
    """Opens sockets with the configured TLS and credentials, and tracks them for a fork."""

    def __init__(self, settings: RedisSettings, credentials: CredentialProvider | None) -> None:
        self._settings = settings
        self._options = build_connection_options(settings, credentials)
        self._sockets: WeakSet[RespSocket] = WeakSet()

    def open_socket(self, address: Address) -> RespSocket:
        """Connect to `address`, and block until the connection is authenticated."""
        connection_class, address_options = get_endpoint(self._settings, address)
        socket = RespSocket(connection_class(**address_options, **self._options))
        self._sockets.add(socket)
        return socket

    def close_all_sockets(self) -> None:
        """Close every socket that this connector has opened."""
        for socket in list(self._sockets):
            socket.close()
