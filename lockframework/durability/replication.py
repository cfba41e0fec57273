"""Tracks the replicas of one primary, from the replies to INFO and WAIT."""

import math
from typing import Literal

from lockframework.config import Address
from lockframework.discovery.snapshot import ExpectedReplicas
from lockframework.discovery.topology import Topology
from lockframework.durability.acceptance import (
    ReplicationSnapshot,
    is_degraded,
    is_partition_suspected,
    is_promotion_suspected,
)
from lockframework.durability.server_info import ReplicationInfo
from lockframework.util import timing
from lockframework.util.clock import get_time

_NO_REPLICAS = ExpectedReplicas()


class ReplicationTracker:
    """Collects the evidence that `acceptance.py` evaluates. `ReplicationSnapshot` defines it.

    Several threads use it without a mutex. An update stores a suspicion before the counts that
    caused it, and `get_snapshot` reads them in the opposite order, so no snapshot has new counts
    without the suspicion.
    """

    def __init__(
        self, address: Address, configured_ack_count: int | Literal["auto"], topology: Topology
    ) -> None:
        self._address = address
        self._configured_ack_count = configured_ack_count
        self._topology = topology
        self._replica_count = 0
        self._low_lag_replica_count = 0
        self._max_recent_replica_count = 0
        self._replica_disconnect_count = 0
        self._has_had_replicas = False
        self._was_degraded = False
        self._promotion_detectable_at = -math.inf
        self._partition_detectable_at = -math.inf
        self._replica_lost_at = -math.inf
        self._has_wait_timed_out = False
        self._last_partial_ack_count = 0
        self._ignore_lagging_replicas_until = -math.inf

    def get_snapshot(self) -> ReplicationSnapshot:
        """Return the current evidence, combined with the latest discovery."""
        primary_confirmed_at = self._topology.get_primary_confirmed_at(self._address)
        primaries = self._topology.snapshot.primaries
        expected_replicas = primaries.get(self._address, _NO_REPLICAS)
        # INFO shows a replica's lag only after some seconds. Until then, WAIT is the better source.
        is_wait_more_recent = get_time() < self._ignore_lagging_replicas_until
        return ReplicationSnapshot(
            self._configured_ack_count,
            primary_confirmed_at,
            self._replica_count,
            self._last_partial_ack_count if is_wait_more_recent else self._low_lag_replica_count,
            self._max_recent_replica_count,
            self._has_had_replicas,
            self._promotion_detectable_at,
            self._partition_detectable_at,
            self._address in primaries,
            expected_replicas.connected_count,
            expected_replicas.ack_count,
        )

    def has_replicas(self) -> bool:
        """Return whether the server had a replica at the last INFO."""
        return self._replica_count > 0

    def has_recently_lost_replica(self) -> bool:
        """Return whether a replica is unresponsive or gone, so that it may have been promoted."""
        is_recent = get_time() < self._replica_lost_at + timing.ADDRESS_MOVE_DELAY
        return is_recent or is_degraded(self.get_snapshot())

    def update_from_info(self, info: ReplicationInfo) -> None:
        """Record the replicas in `info`, and request a discovery if the primary may be replaced."""
        replicas, was_degraded = info.online_replicas, self._was_degraded
        # A replica that has acknowledged nothing, even during a WAIT, is loading its first sync.
        self._has_wait_timed_out &= any(replica.offset == 0 for replica in replicas)
        lags = [lag for offset, lag in replicas if offset or not self._has_wait_timed_out]
        has_count_changed = len(lags) != self._replica_count
        self._record_disconnects(len(lags), info.disconnect_count)
        recent_count = 0 if self._is_every_suspicion_cleared() else self._max_recent_replica_count
        self._max_recent_replica_count = max(recent_count, len(replicas))
        high_lags = [lag for lag in lags if lag >= timing.UNRESPONSIVE_REPLICA_LAG]
        for lag in high_lags:
            self._record_unresponsive_replica(seconds_since_last_ack=lag - 1)  # A lag is rounded.
        self._replica_count, self._low_lag_replica_count = len(lags), len(lags) - len(high_lags)
        self._has_had_replicas = info.has_backlog
        current = self.get_snapshot()
        self._was_degraded = is_degraded(current)
        is_suspected = is_partition_suspected(current) or is_promotion_suspected(current)
        if has_count_changed or was_degraded or self._was_degraded or is_suspected:
            self._topology.request_refresh()

    def update_from_discovery(self) -> None:
        """Assume the replica count that discovery reports, for a server that denies INFO."""
        replica_count = max(self._topology.snapshot.primaries.get(self._address, _NO_REPLICAS))
        self._max_recent_replica_count = max(self._max_recent_replica_count, replica_count)
        self._replica_count = self._low_lag_replica_count = replica_count

    def record_missing_acks(self, ack_count: int) -> None:
        """Record a WAIT that timed out with `ack_count` acknowledgements."""
        self._has_wait_timed_out = True
        if ack_count:
            if not is_degraded(self.get_snapshot()):
                self._record_unresponsive_replica(seconds_since_last_ack=0)
            self._last_partial_ack_count = ack_count
            self._ignore_lagging_replicas_until = (
                get_time() + timing.LAGGING_REPLICA_EXCLUSION_DURATION
            )

    def record_acks(self, ack_count: int) -> None:
        """Record a WAIT that got the required number of acknowledgements."""
        if ack_count >= self._replica_count:
            self._ignore_lagging_replicas_until = -math.inf

    def _record_disconnects(self, replica_count: int, disconnect_count: int) -> None:
        if replica_count < self._replica_count or disconnect_count > self._replica_disconnect_count:
            self._replica_lost_at = get_time()
        if replica_count < self._replica_count:
            self._promotion_detectable_at = get_time() + timing.PROMOTION_DETECTION_DELAY
        if disconnect_count != self._replica_disconnect_count:
            # Any failover that promoted this replica was visible shortly before it disconnected.
            failover_visible_at = get_time() - timing.MIN_PROMOTION_DURATION
            self._promotion_detectable_at = max(self._promotion_detectable_at, failover_visible_at)
            self._replica_disconnect_count = disconnect_count

    def _record_unresponsive_replica(self, seconds_since_last_ack: float) -> None:
        detectable_at = get_time() - seconds_since_last_ack + timing.PARTITION_DETECTION_DELAY
        self._partition_detectable_at = max(self._partition_detectable_at, detectable_at)

    def _is_every_suspicion_cleared(self) -> bool:
        """Return whether discovery has also ruled out that a replica left due to a partition."""
        detectable_at = max(
            self._promotion_detectable_at + timing.PARTITION_DETECTION_DELAY,
            self._partition_detectable_at,
        )
        return self._topology.get_primary_confirmed_at(self._address) > detectable_at
