"""Rejects, at start-up, a server whose eviction policy would fail the first acquire."""

import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from redis import CredentialProvider, Redis

from lockframework.config import RedisSettings, Settings
from lockframework.discovery.primary_clients import open_primary_clients
from lockframework.durability import acceptance
from lockframework.durability.server_info import ServerInfo, parse_server_info
from lockframework.errors import ConfigError
from lockframework.util.log import logger

_CHECK_TIMEOUT = 1.0
_TOTAL_SOCKET_TIMEOUT = 0.8
_MIN_SOCKET_TIMEOUT = 0.1


def check_eviction_policy(settings: Settings, credentials: CredentialProvider | None) -> bool:
    """Raise ConfigError if a primary may evict any key. Return whether every primary replied.

    A server that does not reply within a second is left to the check of each acquire.
    """
    if settings.lock.allow_eviction:
        return True
    query = _InfoQuery(settings.redis, credentials)
    # The query has a thread, because no socket timeout covers DNS or a credential provider.
    thread = threading.Thread(target=query.run, name="lockframework-discovery", daemon=True)
    with suppress(RuntimeError):  # The process has reached its thread limit.
        thread.start()
        thread.join(_CHECK_TIMEOUT)
    is_complete = query.is_complete
    for address, info in query.info_by_address.copy().items():
        if acceptance.is_eviction_unsafe(info, settings.lock.allow_eviction):
            raise ConfigError(acceptance.describe_unsafe_eviction(address, info.maxmemory_policy))
    return is_complete


class _InfoQuery:
    """Reads INFO from each primary, over connections that it closes afterwards."""

    def __init__(self, redis: RedisSettings, credentials: CredentialProvider | None) -> None:
        self.info_by_address: dict[str, ServerInfo] = {}
        self.is_complete = False
        self._credentials = credentials
        # Each seed node and then one primary can time out before the thread is abandoned.
        discovery_settings = redis.sentinel or redis.cluster
        seed_count = len(discovery_settings.nodes) if discovery_settings else 0
        self._socket_timeout = max(_TOTAL_SOCKET_TIMEOUT / (seed_count + 1), _MIN_SOCKET_TIMEOUT)
        timeout = timedelta(seconds=self._socket_timeout)
        self._redis = redis.model_copy(update={"timeout": timeout, "connect_timeout": timeout})

    def run(self) -> None:
        last_start_time = time.monotonic() + _CHECK_TIMEOUT - self._socket_timeout
        try:
            with open_primary_clients(self._redis, self._credentials) as primaries:
                for address, client in primaries.clients_by_address.items():
                    if time.monotonic() > last_start_time:
                        break
                    self._read_info(address, client)
            self.is_complete = len(self.info_by_address) == len(primaries.clients_by_address)
        except Exception as error:  # redis-py's Cluster errors have no common base class.
            logger.debug("The start-up check found no primary: %s", type(error).__name__)

    def _read_info(self, address: str, client: Redis) -> None:
        try:
            # The client's own INFO method would parse the reply into another form.
            connection: Any = client.connection_pool.get_connection()
            connection.send_command("INFO")
            self.info_by_address[address] = parse_server_info(connection.read_response())
        except Exception as error:  # A credential provider may raise any exception.
            logger.debug("The start-up check skipped %s: %s", address, type(error).__name__)
