"""The result of one discovery, and the interface of the classes that produce it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from lockframework.config import Address


class ExpectedReplicas(NamedTuple):
    """The replicas that a primary must have, according to the other nodes.

    Attributes:
        connected_count: How many must be connected. A replica that the sentinels report as
            healthy, but that has left the primary, may have been promoted.
        ack_count: How many must acknowledge a write. A Cluster can promote an unresponsive replica
            until it has marked that replica as failed.
    """

    connected_count: int = 0
    ack_count: int = 0


@dataclass(frozen=True)
class TopologySnapshot:
    """The primaries at one moment.

    Attributes:
        slot_owners: The primary of each Cluster slot, or the only primary as a single element.
        primaries: The expected replicas of each primary.
        search_duration: Seconds from the start of the discovery to the queries whose replies
            `confirm_primaries` evaluates.
    """

    slot_owners: Sequence[Address | None]
    primaries: dict[Address, ExpectedReplicas]
    search_duration: float

    def confirm_primaries(self) -> bool:
        """Return whether no failover is known to be replacing one of `primaries`.

        Sentinel needs further queries, which `SentinelSnapshot.confirm_primaries` makes. A Cluster
        needs none: it promotes a replica only after `cluster-node-timeout`, when a partitioned
        primary also stops accepting writes, and until then its replicas must acknowledge them.
        """
        return True


class Discovery(Protocol):
    """Queries the sentinels or the Cluster nodes for the primaries."""

    def discover_topology(self) -> TopologySnapshot:
        """Block until the current primaries are known. Raise if no node reports them."""

    def close(self) -> None:
        """Close the connections."""
