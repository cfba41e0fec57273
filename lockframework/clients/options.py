"""Converts settings to redis-py keyword arguments, for the pooled clients and the lock engine."""

from functools import partial
from typing import Any

from pydantic import SecretStr
from redis import Connection, ConnectionError, CredentialProvider, UnixDomainSocketConnection
from redis.maint_notifications import MaintNotificationsConfig

from lockframework.clients.credentials import hide_streaming_interface
from lockframework.clients.redis_internals import (
    TlsConnection,
    get_connection_socket,
    set_connection_socket,
)
from lockframework.clients.tls import require_readable_files, start_tls
from lockframework.config import Address, RedisSettings, SslSettings


def build_connection_options(
    redis: RedisSettings, credentials: CredentialProvider | None = None
) -> dict[str, Any]:
    """Return the keyword arguments of a connection or of a pool, except for the address.

    `credentials` replaces the configured username and password.
    """
    auth_options = (
        {"credential_provider": hide_streaming_interface(credentials)}
        if credentials
        else {"username": redis.username, "password": _get_secret_value(redis.password)}
    )
    return {
        "db": redis.database,
        "protocol": redis.protocol,
        **auth_options,
        **_build_transport_options(redis),
        **_build_tls_options(redis.ssl),
    }


def get_endpoint(redis: RedisSettings, address: Address) -> tuple[Any, dict[str, Any]]:
    """Return the synchronous connection class and the keyword arguments for its address."""
    if redis.unix_socket:
        return UnixDomainSocketConnection, {"path": redis.unix_socket}
    return TlsConnection if redis.ssl.enabled else Connection, address._asdict()


def build_sentinel_pool_options(redis: RedisSettings) -> dict[str, Any]:
    """Return the keyword arguments of a pool of connections to a sentinel, except for the address.

    Sentinels use the TLS settings and timeouts of the data nodes, but have their own credentials.
    """
    assert redis.sentinel
    return {
        "username": redis.sentinel.username,
        "password": _get_secret_value(redis.sentinel.password),
        # An explicit 3 would change the form in which redis-py returns a sentinel's reports.
        "protocol": 2 if redis.protocol == 2 else None,
        **_build_transport_options(redis),
        **_build_tls_options(redis.ssl),
    }


def build_sentinel_options(redis: RedisSettings) -> dict[str, Any]:
    """Return the `sentinel_kwargs` of a synchronous `Sentinel`."""
    options = build_sentinel_pool_options(redis)
    if redis.ssl.enabled:
        # `Sentinel` accepts no connection class, so the connect hook starts TLS instead.
        del options["connection_class"]
        options["redis_connect_func"] = partial(_log_in_over_tls, options.pop("ssl_settings"))
    return options


def _log_in_over_tls(settings: SslSettings, connection: Any) -> None:
    try:
        tls_socket = start_tls(settings, get_connection_socket(connection), connection)
    except OSError as error:
        address = Address(connection.host, connection.port)
        raise ConnectionError(f"TLS handshake with {address} failed: {error}") from error
    set_connection_socket(connection, tls_socket)
    connection.on_connect()


def _build_transport_options(redis: RedisSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "socket_timeout": redis.timeout.total_seconds(),
        "socket_connect_timeout": (redis.connect_timeout or redis.timeout).total_seconds(),
        "client_name": redis.client_name,
        # Maintenance notifications would let the server extend the configured timeouts.
        "maint_notifications_config": MaintNotificationsConfig(enabled=False),
    }
    if redis.protocol == 2:
        # A proxy that closes the connection at HELLO also closes it at CLIENT SETINFO.
        options["driver_info"] = None
    return options


def _build_tls_options(settings: SslSettings) -> dict[str, Any]:
    if not settings.enabled:
        return {}
    require_readable_files(settings)
    return {"connection_class": TlsConnection, "ssl_settings": settings}


def _get_secret_value(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
