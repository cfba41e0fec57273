"""Real Redis deployments on loopback, with fault injection. This package does not need pytest."""

from tests.support.proxy import Proxy
from tests.support.server import Server, get_server_version
from tests.support.tls import Tls, TlsCluster, TlsSentinel
from tests.support.topologies import Cluster, Replicated, Sentinel, Standalone, Topology
from tests.support.waiting import async_wait_until, wait_until

__all__ = [
    "Cluster",
    "Proxy",
    "Replicated",
    "Sentinel",
    "Server",
    "Standalone",
    "Tls",
    "TlsCluster",
    "TlsSentinel",
    "Topology",
    "async_wait_until",
    "get_server_version",
    "wait_until",
]
