"""Queries a Cluster, through redis-py, for the primary of each slot."""

from collections.abc import Sequence
from typing import Any

from redis.cluster import ClusterNode, NodesManager
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from lockframework.config import Address
from lockframework.discovery.snapshot import ExpectedReplicas, TopologySnapshot


class ClusterDiscovery:
    """The `Discovery` of a Cluster."""

    def __init__(self, seed_addresses: Sequence[Address], options: dict[str, Any]) -> None:
        self._seed_addresses = seed_addresses
        self._options = options
        self._nodes_manager: NodesManager | None = None  # Its constructor connects.

    def discover_topology(self) -> TopologySnapshot:
        """Read the slot map from the first node that replies."""
        if manager := self._nodes_manager:
            manager.initialize(disconnect_startup_nodes_pools=False)
        else:
            seed_nodes = [ClusterNode(*address) for address in self._seed_addresses]
            manager = NodesManager(seed_nodes, dynamic_startup_nodes=False, **self._options)
            self._nodes_manager = manager
        addresses = {
            name: Address(node.host, node.port) for name, node in manager.nodes_cache.items()
        }
        slot_owners: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        replica_counts = {}
        for slot, nodes in manager.slots_cache.items():
            slot_owners[slot] = primary = addresses[nodes[0].name]
            replica_counts[primary] = len(nodes) - 1
        primaries = {
            primary: ExpectedReplicas(ack_count=count) for primary, count in replica_counts.items()
        }
        return TopologySnapshot(slot_owners, primaries, search_duration=0.0)

    def close(self) -> None:
        """Close the connections to the nodes."""
        if self._nodes_manager:
            self._nodes_manager.close()
