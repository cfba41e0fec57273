"""Creates the discovery that the settings select."""

from typing import Any

from redis import CredentialProvider

from lockframework.clients.options import build_connection_options, build_sentinel_options
from lockframework.config import RedisSettings
from lockframework.discovery.cluster import ClusterDiscovery
from lockframework.discovery.sentinel import SentinelDiscovery, SentinelGroup
from lockframework.discovery.snapshot import Discovery
from lockframework.util import timing


def create_discovery(
    settings: RedisSettings, credentials: CredentialProvider | None
) -> Discovery | None:
    """Return the discovery for Sentinel or a Cluster, or None for a single server."""
    if sentinel := settings.sentinel:
        options = _cap_timeouts(build_sentinel_options(settings))
        return SentinelDiscovery(SentinelGroup(sentinel.master, sentinel.nodes, options))
    if cluster := settings.cluster:
        options = _cap_timeouts(build_connection_options(settings, credentials))
        return ClusterDiscovery(cluster.nodes, options | {"ssl": settings.ssl.enabled})
    return None


def _cap_timeouts(options: dict[str, Any]) -> dict[str, Any]:
    names = "socket_timeout", "socket_connect_timeout"
    return options | {name: min(options[name], timing.DISCOVERY_TIMEOUT) for name in names}
