"""The connection classes of the synchronous pools. `async_connections.py` is the counterpart."""
# mypy: allow-untyped-calls

import threading
from typing import Any

import redis
from redis.auth.token import TokenInterface
from redis.connection import AbstractConnection

from lockframework.clients.connection_group import ConnectionGroup
from lockframework.clients.group_membership import (
    RESUBSCRIBE_COMMAND,
    PooledConnectionState,
    build_reauthentication_command,
    is_auth_reply,
    is_resubscribe_reply,
)
from lockframework.clients.redis_internals import TlsConnection


class _PooledConnectionMixin(AbstractConnection):
    def __init__(
        self, *, group: ConnectionGroup, has_fixed_address: bool = False, **options: Any
    ) -> None:
        self._state = PooledConnectionState(group, has_fixed_address)
        # Another thread writes to a subscribed connection, but not during a write or a handshake.
        self._write_lock = threading.RLock()
        super().__init__(**options)

    def disconnect_if_outdated(self) -> None:
        """Disconnect if the server may have been demoted since the connection was opened."""
        if self._state.is_outdated():
            self.disconnect()

    def connect_check_health(self, *args: Any, **options: Any) -> None:
        if self.is_connected:
            return
        with self._write_lock:
            generation, self._state.generation = self._state.group.generation, None
            super().connect_check_health(*args, **options)
            self._state.generation = generation

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        try:
            with self._write_lock:
                super().send_packed_command(command, check_health)
        except redis.RedisError as error:
            self._state.record_error(error)
            raise

    def read_response(self, *args: Any, **options: Any) -> Any:
        if options.get("push_request"):
            return self._read_subscription_reply(*args, **options)
        try:
            return super().read_response(*args, **options)
        except redis.RedisError as error:
            self._state.record_error(error)
            raise

    def register_connect_callback(self, callback: Any) -> None:
        """Join the group's subscriptions. A `PubSub` calls this when it takes the connection."""
        super().register_connect_callback(callback)
        self._state.group.subscriptions.add_member(self)

    def deregister_connect_callback(self, callback: Any) -> None:
        with self._write_lock:
            self._state.group.subscriptions.remove_member(self)
        super().deregister_connect_callback(callback)

    def reauthenticate(self, token: TokenInterface) -> None:
        """Make this subscribed connection use `token`. Any thread may call this method."""
        if self.credential_provider:
            self._send_if_subscribed(build_reauthentication_command(self, token))

    def request_resubscription(self) -> None:
        """Make the reader of this subscribed connection reconnect. Any thread may call this."""
        self._send_if_subscribed(RESUBSCRIBE_COMMAND)

    def _send_if_subscribed(self, command: tuple[Any, ...]) -> None:
        with self._write_lock:
            if self.is_connected and self._state.group.subscriptions.has_member(self):
                self.send_command(*command, check_health=False)

    def _read_subscription_reply(self, *args: Any, **options: Any) -> Any:
        """Return the next reply that is not the result of `_send_if_subscribed`."""
        while True:
            reply = super().read_response(*args, **options)
            if is_resubscribe_reply(reply):
                if self.can_read():  # The messages that have arrived are delivered first.
                    self.request_resubscription()
                else:
                    with self._write_lock:
                        self.disconnect()
                        self.connect()
            elif not is_auth_reply(reply):
                return reply
            timeout = options.get("timeout")
            if timeout is not None and not self.can_read(timeout):
                return None


class Connection(_PooledConnectionMixin, redis.Connection):
    """A TCP connection."""


class SSLConnection(_PooledConnectionMixin, TlsConnection):
    """A TLS connection."""


class UnixConnection(_PooledConnectionMixin, redis.UnixDomainSocketConnection):
    """A Unix domain socket connection."""


class SentinelConnection(_PooledConnectionMixin, redis.SentinelManagedConnection):
    """A TCP connection to the primary that Sentinel reports."""


class SentinelSSLConnection(_PooledConnectionMixin, redis.SentinelManagedConnection, TlsConnection):
    """A TLS connection to the primary that Sentinel reports."""
