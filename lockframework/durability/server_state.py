"""The cached facts about one server that the acceptance rule needs."""

import math

from lockframework.config import Address, Settings
from lockframework.discovery.topology import Topology
from lockframework.durability import acceptance
from lockframework.durability.continuity import ServerReading
from lockframework.durability.epoch_tracker import EpochTracker
from lockframework.durability.replication import ReplicationTracker
from lockframework.durability.server_info import parse_replication_info
from lockframework.protocol.epoch import Epoch
from lockframework.state.registry import LockRegistry
from lockframework.util import timing
from lockframework.util.clock import get_time
from lockframework.util.log import logger


class ServerState:
    """Applies the results of server checks, and tells the transport which checks are due.

    Attributes:
        checked_at: When the latest successful check was sent.
        next_check_at: From this time, a check must follow the next acquire or renewal.
        connected_at: When a new connection to the address last reached this server.
        can_skip_validation: Whether the latest check showed that no part of the acceptance rule
            applies, apart from `EpochTracker.data_lost_at`.
        is_guarded: Whether requests must use the guarded scripts, which survive eviction.
        unsafe_eviction_policy: The server's `maxmemory-policy`, if it makes acquires unsafe.
    """

    def __init__(
        self, address: Address, settings: Settings, registry: LockRegistry, topology: Topology
    ) -> None:
        self.address = address
        self.settings = settings.lock
        self.topology = topology
        self.replication = ReplicationTracker(address, settings.lock.replicas, topology)
        self.epochs = EpochTracker(registry)
        self.checked_at = -math.inf
        self.next_check_at = -math.inf
        self.connected_at = -math.inf
        self.can_skip_validation = False
        self.is_guarded = False
        self.unsafe_eviction_policy: str | None = None
        # A plain host name can move to another server, and nothing announces that.
        self.can_address_move = not (topology.has_discovery or settings.redis.unix_socket)
        self._is_info_denied = False
        self._is_wait_denied = False
        self._wait_denied_at = -math.inf

    def __str__(self) -> str:
        return f"Redis at {self.address.host}:{self.address.port}"

    def get_required_ack_count(self) -> int:
        """Return the replica count for the WAIT after a grant or renewal. 0 means no WAIT."""
        now = get_time()
        if now < self._wait_denied_at + timing.DENIED_WAIT_RETRY_DELAY:
            return 0
        return acceptance.get_required_ack_count(self.replication.get_snapshot(), now)

    def is_info_required_after_write(self) -> bool:
        """Return whether an INFO must follow each grant and renewal, to show replica changes."""
        if self._is_info_denied or self.settings.replicas == 0:
            return False
        # Sentinel may promote a replica that joined a primary which had none at the last INFO.
        return self.topology.has_sentinels or self.replication.has_replicas()

    def is_replacement_suspected(self) -> bool:
        """Return whether a replica may have been promoted in this server's place."""
        if self._is_info_denied:
            return self.can_address_move
        # Without acknowledgements, a replica can be promoted before its lag shows.
        if self._is_wait_denied and self.can_address_move and self.replication.has_replicas():
            return True
        return self.replication.has_recently_lost_replica()

    def is_address_unconfirmed(self) -> bool:
        """Return whether part 5 of the rule rejects writes until a new connection succeeds."""
        return self.can_address_move and acceptance.is_address_unconfirmed(
            self.connected_at, get_time(), self.is_replacement_suspected()
        )

    def can_accept_notification(self) -> bool:
        """Return whether a waiter may use a hand-off without repeating its acquire request.

        Replicas acknowledge only the writes of the connection that sends WAIT, and a guarded script
        records only its own caller as a holder.
        """
        return self.can_skip_validation and not self.is_guarded

    def apply_reading(self, reading: ServerReading, epoch: Epoch) -> None:
        """Apply a check that found `epoch` stored and continuous."""
        epochs, previous_loss_at = self.epochs, self.epochs.data_lost_at
        self.is_guarded = epoch.is_guarded
        epochs.apply_reading(reading, epoch)
        self._apply_info(reading)
        now = get_time()
        self.can_skip_validation = not (
            epochs.is_recovering
            or any(now < expires_at for expires_at in epochs.lost_lease_expiry_by_name.values())
            or self.unsafe_eviction_policy
            or self._has_replica_checks()
            or (self.can_address_move and self.is_replacement_suspected())
        )
        recovery_ends_at = epochs.recovery_ends_at if epochs.is_recovering else math.inf
        self.checked_at = reading.sent_at
        self.next_check_at = min(now + timing.CHECK_VALIDITY, recovery_ends_at)
        # Only a recent loss is logged, because the record keeps its time indefinitely.
        recent_at = now - self.settings.ttl.total_seconds()
        if previous_loss_at < recent_at < epochs.data_lost_at:
            logger.warning(
                "%s restarted without AOF or lost leases in another way: acquires of each lock are "
                "rejected until its ttl has passed, because a lost lease may still be in use",
                self,
            )

    def update_from_replication_info(self, replies: list[bytes | Exception]) -> bool:
        """Apply the replies to the INFO sections about replicas. Return False if one failed."""
        sections = [reply for reply in replies if isinstance(reply, bytes)]
        if len(sections) < len(replies):
            self.next_check_at = -math.inf
            return False
        self.replication.update_from_info(parse_replication_info(b"".join(sections)))
        return True

    def invalidate_cached_state(self) -> None:
        """After a failure, make the next acquire or renewal check the server, and rediscover."""
        self.next_check_at = -math.inf
        self.topology.request_refresh()

    def mark_wait_denied(self) -> None:
        """Stop sending WAIT to this server for DENIED_WAIT_RETRY_DELAY."""
        was_denied, self._is_wait_denied = self._is_wait_denied, True
        self._wait_denied_at = get_time()
        if not was_denied:
            logger.warning("%s refuses WAIT, so its replicas do not acknowledge grants", self)

    def mark_wait_allowed(self) -> None:
        """Record that the server has answered a WAIT."""
        self._is_wait_denied = False

    def _has_replica_checks(self) -> bool:
        snapshot, now = self.replication.get_snapshot(), get_time()
        return bool(
            acceptance.get_required_ack_count(snapshot, now)
            or self.is_info_required_after_write()
            or acceptance.find_primary_rejection(snapshot, 0, now)
        )

    def _apply_info(self, reading: ServerReading) -> None:
        was_denied, self._is_info_denied = self._is_info_denied, not reading.info
        if info := reading.info:
            self.replication.update_from_info(info.replication)
            is_unsafe = acceptance.is_eviction_unsafe(info, self.settings.allow_eviction)
            self.unsafe_eviction_policy = info.maxmemory_policy if is_unsafe else None
            return
        self.replication.update_from_discovery()
        if not was_denied:
            logger.warning(
                "%s denies INFO, so its replicas and its eviction policy go unchecked. Allow "
                "+info, or make sure that maxmemory-policy is not allkeys-*, which evicts locks",
                self,
            )
