"""The acceptance rule: whether a client may act on a reply from Redis.

A lock is granted only by a server that knows every lease, or after the holders of the leases that
it does not know have had time to find out. The rule has six parts:

1. Eviction. No lock is acquired on a server that may evict keys without a ttl, unless
   `lock.allow-eviction` is set (`is_eviction_unsafe`). The guarded scripts survive other eviction.
2. Recovery. No lock is acquired for RECOVERY_PERIOD after a break, which `continuity.py` defines.
   If a client proves that leases were lost, none is acquired until they have expired
   (`find_data_loss_rejection`).
3. Acknowledgements. A grant or renewal is accepted only if the required number of replicas
   acknowledge it (`get_required_ack_count`).
4. Current primary. WAIT counts replicas but does not identify them, and a replaced primary still
   accepts writes. Under Sentinel and Cluster, each replica disconnect or silence must therefore be
   followed by a discovery that confirms the primary (`find_primary_rejection`).
5. Current address. A plain host has no discovery. While a replica may have been promoted, a recent
   new connection to the address must have reached the same server (`is_address_unconfirmed`).
6. Not owner. A primary that was replaced while it was down restarts empty, although the leases
   exist on its successor. A reply that denies a lease is accepted only from a server that was
   confirmed as primary after its last break (`find_not_owner_rejection`).

Every function here is pure. `validation.py` applies them, and `util/timing.py` derives the delays.
"""

from typing import Literal, NamedTuple

from lockframework.durability.server_info import ServerInfo
from lockframework.util import timing


class ReplicationSnapshot(NamedTuple):
    """What INFO, WAIT and discovery have shown about one server and its replicas.

    Attributes:
        configured_ack_count: The setting `lock.replicas`.
        primary_confirmed_at: When the latest confirmation of this primary began its queries.
        replica_count: The connected replicas, without those that are loading their first sync.
        responsive_replica_count: The replicas that currently acknowledge writes in time.
        max_recent_replica_count: The most replicas seen since the last suspicion was cleared.
        has_had_replicas: Whether the server has had a replica, even if it has none now.
        promotion_detectable_at: A discovery after this time would detect the promotion of the
            replica that disconnected last.
        partition_detectable_at: A discovery after this time would detect the partition that may
            have made a replica unresponsive.
        is_listed_as_primary: Whether the latest discovery names the server as a primary.
        expected_replica_count: The replicas that discovery expects to be connected.
        expected_ack_count: The replicas that discovery expects to acknowledge a write.
    """

    configured_ack_count: int | Literal["auto"]
    primary_confirmed_at: float
    replica_count: int
    responsive_replica_count: int
    max_recent_replica_count: int
    has_had_replicas: bool
    promotion_detectable_at: float
    partition_detectable_at: float
    is_listed_as_primary: bool
    expected_replica_count: int
    expected_ack_count: int


def is_eviction_unsafe(info: ServerInfo, allow_eviction: bool) -> bool:
    """Part 1: return whether the server may evict any key, and the user has not allowed that."""
    return info.can_evict and info.maxmemory_policy.startswith("allkeys") and not allow_eviction


def describe_unsafe_eviction(server: str, policy: str) -> str:
    """Return the message of the ConfigError for part 1."""
    return (
        f"{server} is configured as a cache (maxmemory-policy {policy}), so it may evict lock "
        "keys. Use a volatile-* policy, which still evicts every cache entry that has a ttl, or "
        "give the locks a server of their own with noeviction. To accept the risk of two holders, "
        "set lock.allow-eviction: true"
    )


def find_data_loss_rejection(
    data_lost_at: float, max_expected_ttl: float, lost_lease_expires_at: float, now: float
) -> str | None:
    """Part 2: return why an acquire is rejected after a proved loss, or None to accept it.

    Args:
        data_lost_at: When the server lost leases, or `-inf` if it never did.
        max_expected_ttl: The longest ttl that any client is expected to use for the lock.
        lost_lease_expires_at: The expiry of this process's own lost lease on the lock, or 0.
        now: The current time on the lease clock.
    """
    remaining_time = max(data_lost_at + max_expected_ttl, lost_lease_expires_at) - now
    if remaining_time <= 0:
        return None
    return (
        "restarted or failed over, and has lost lock keys; acquires are rejected for another "
        f"{remaining_time:.1f} s (ttl={max_expected_ttl:g} s)"
    )


def get_required_ack_count(state: ReplicationSnapshot, now: float) -> int:
    """Part 3: return how many replicas must acknowledge a grant or renewal.

    Any replica may be promoted, so `auto` requires all that are responsive.
    """
    if state.configured_ack_count != "auto":
        return state.configured_ack_count
    if is_partition_suspected(state) and now < state.partition_detectable_at:
        return state.replica_count  # Until a discovery can confirm it, part 4 rejects any fewer.
    required_count = max(state.responsive_replica_count, state.expected_ack_count)
    return min(required_count, state.replica_count)


def find_primary_rejection(state: ReplicationSnapshot, ack_count: int, now: float) -> str | None:
    """Part 4: return why the server may have been replaced, or None if its write is accepted.

    Args:
        state: The latest INFO and discovery results for the server.
        ack_count: The reply to the WAIT command that followed the write.
        now: The current time on the lease clock.
    """
    if state.configured_ack_count == 0:  # `lock.replicas: 0` disables this part.
        return None
    if not state.is_listed_as_primary:
        return "discovery does not list it as a primary"
    if is_replica_missing(state):
        return f"it has {state.replica_count} of {state.expected_replica_count} expected replicas"
    if is_promotion_suspected(state):
        return "no discovery has confirmed it since a replica disconnected or the client started"
    if is_partition_suspected(state) and not has_all_acks(state, ack_count):
        return "no discovery has confirmed it since a replica became unresponsive"
    if is_degraded(state) and is_confirmation_expired(state, now):
        return (
            "its replication is degraded, and no discovery has confirmed it in the last "
            f"{timing.PRIMARY_CONFIRMATION_TTL} s"
        )
    return None


def is_address_unconfirmed(connected_at: float, now: float, is_replacement_suspected: bool) -> bool:
    """Part 5: return whether a plain host's address may have moved to another server."""
    return is_replacement_suspected and connected_at < now - timing.ADDRESS_CONFIRMATION_TTL


def find_not_owner_rejection(
    is_listed_as_primary: bool, primary_confirmed_at: float, epoch_changed_at: float
) -> str | None:
    """Part 6: return why a reply that denies a lease is rejected, or None to accept it."""
    if not is_listed_as_primary:
        return "discovery does not list it as a primary"
    if primary_confirmed_at < epoch_changed_at:
        return "no discovery has confirmed it since its restart or failover"
    return None


def is_replica_missing(state: ReplicationSnapshot) -> bool:
    """Return whether a replica that discovery reports as healthy has left this primary."""
    return state.replica_count < state.expected_replica_count


def is_promotion_suspected(state: ReplicationSnapshot) -> bool:
    """Return whether a replica that disconnected may have been promoted unnoticed.

    It is also true for a server that was never confirmed, since both times are then `-inf`.
    """
    return state.primary_confirmed_at <= state.promotion_detectable_at


def is_partition_suspected(state: ReplicationSnapshot) -> bool:
    """Return whether an unresponsive replica may be on the majority side of a partition."""
    return state.primary_confirmed_at < state.partition_detectable_at


def has_all_acks(state: ReplicationSnapshot, ack_count: int) -> bool:
    """Return whether every recently connected replica acknowledged, which rules out a partition."""
    return 0 < state.max_recent_replica_count <= ack_count


def is_degraded(state: ReplicationSnapshot) -> bool:
    """Return whether a replica is unresponsive, or all replicas have disconnected."""
    if state.replica_count:
        return state.responsive_replica_count < state.replica_count
    return state.has_had_replicas


def is_confirmation_expired(state: ReplicationSnapshot, now: float) -> bool:
    """Return whether the latest confirmation of the primary is too old for a degraded server."""
    return state.primary_confirmed_at < now - timing.PRIMARY_CONFIRMATION_TTL
