"""One client's memory of the epochs at one address."""

import math
import secrets
from collections import deque

from lockframework.durability import continuity
from lockframework.durability.continuity import ServerReading
from lockframework.protocol.epoch import Epoch, EpochCause
from lockframework.state.registry import LockRegistry
from lockframework.util import timing
from lockframework.util.clock import get_time


class EpochTracker:
    """Adds this client's evidence to the epoch record, and derives the recovery period from it.

    Attributes:
        epoch: The current epoch, or None before the first connection.
        changed_at: When this client last saw one epoch replace another.
        is_recovering: Whether no check has yet been sent after `recovery_ends_at`. That last check
            reads the evidence that the other clients have added during the recovery period.
        is_marker_sent: Whether this client has marked the server process as recovered.
        data_lost_at: When leases were lost, if a client has proved a loss.
        lost_lease_expiry_by_name: The expiry of each lease that this process had at that time.
    """

    def __init__(self, registry: LockRegistry) -> None:
        self.epoch: Epoch | None = None
        self.changed_at = -math.inf
        self.recovery_ends_at = -math.inf
        self.is_recovering = False
        self.is_marker_sent = False
        self.data_lost_at = -math.inf
        self.lost_lease_expiry_by_name: dict[str, float] = {}
        self._registry = registry
        self._context = registry.context
        self._first_seen_at = -math.inf
        self._past_epoch_ids: deque[str] = deque(maxlen=16)
        self._last_reading: ServerReading | None = None

    def find_break(self, reading: ServerReading) -> EpochCause | None:
        """Return why a new epoch must begin, or None if the stored one continues."""
        return continuity.find_break(reading, self.epoch, tuple(self._past_epoch_ids))

    def plan_record(self, reading: ServerReading) -> Epoch:
        """Return what the record must say after `reading`, which comes from a new connection."""
        epoch, cause = reading.epoch, self.find_break(reading)
        if cause or not epoch:
            epoch = continuity.begin_epoch(
                reading, cause or EpochCause.POSSIBLE_LOSS, secrets.token_hex(8)
            )
        data_lost_at_us = continuity.find_restart_time_us(reading, epoch, self.epoch)
        if self.epoch and self.epoch.id != epoch.id:  # The new record may lack an earlier loss.
            earlier_loss_at_us = self.epoch.data_lost_at_us
            if earlier_loss_at_us > reading.server_time_us:  # The clock went back.
                earlier_loss_at_us = epoch.started_at_us
            data_lost_at_us = max(data_lost_at_us, earlier_loss_at_us)
        return self._add_evidence(epoch, data_lost_at_us, reading.server_time_us)

    def plan_update(self, epoch: Epoch) -> Epoch:
        """Return the current `epoch` with the evidence that this client has found since."""
        acquired_at, lost_at = self._context.last_missing_lease
        # An older lease that turns out to be missing just after a break was lost in that break.
        is_loss_proved = (
            epoch.cause is not EpochCause.FLUSH
            and acquired_at < self._first_seen_at <= lost_at
            and lost_at < self._first_seen_at + timing.RECOVERY_PERIOD
        )
        data_lost_at_us = epoch.started_at_us if is_loss_proved else 0
        return self._add_evidence(epoch, data_lost_at_us, self._estimate_server_time_us())

    def has_clock_jumped(self, reading: ServerReading) -> bool:
        """Return whether the server's clock has advanced by more than the time that has passed."""
        return reading.server_time_us > self._estimate_server_time_us()

    def apply_reading(self, reading: ServerReading, epoch: Epoch) -> None:
        """Adopt `epoch`, which is the stored record of `reading`."""
        previous, now = self.epoch, get_time()
        if not previous or previous.id != epoch.id:
            self._begin_tracking(reading, epoch, now)
        elif previous.data_lost_at_us > epoch.data_lost_at_us:  # A later check has overtaken it.
            epoch = previous
        is_known_loss = previous and previous.data_lost_at_us == epoch.data_lost_at_us
        if not is_known_loss:
            self._record_data_loss(reading, epoch, now)
        if epoch.min_fence > self._context.max_fence:
            self._context.max_fence = epoch.min_fence
        self.epoch, self._last_reading = epoch, reading
        self.is_recovering &= reading.sent_at < self.recovery_ends_at

    def _begin_tracking(self, reading: ServerReading, epoch: Epoch, now: float) -> None:
        if self.epoch:
            self._past_epoch_ids.append(self.epoch.id)
            self.changed_at = now
        remaining_time = timing.RECOVERY_PERIOD - _get_age(epoch.started_at_us, reading)
        self.is_recovering = epoch.cause is not EpochCause.FLUSH and remaining_time > 0
        self.recovery_ends_at = now + remaining_time if self.is_recovering else -math.inf
        self._first_seen_at, self.is_marker_sent = now, epoch.cause is EpochCause.FLUSH

    def _record_data_loss(self, reading: ServerReading, epoch: Epoch, now: float) -> None:
        if not epoch.data_lost_at_us:
            self.data_lost_at, self.lost_lease_expiry_by_name = -math.inf, {}
            return
        self.data_lost_at = now - _get_age(epoch.data_lost_at_us, reading)
        self.lost_lease_expiry_by_name = self.lost_lease_expiry_by_name | {
            lease_state.name: lease_state.expires_at
            for lease_state in self._registry.list_leases()
            if lease_state.acquired_at <= self.data_lost_at
        }

    def _add_evidence(self, epoch: Epoch, data_lost_at_us: int, server_time_us: float) -> Epoch:
        # A fence follows the server's clock, so it needs recording only if that clock is behind.
        max_fence = self._context.max_fence
        return epoch._replace(
            data_lost_at_us=max(epoch.data_lost_at_us, data_lost_at_us),
            min_fence=max(epoch.min_fence, max_fence if max_fence >= server_time_us else 0),
        )

    def _estimate_server_time_us(self) -> float:
        """Return the latest time that the server's clock can show if it has not jumped."""
        if not (reading := self._last_reading):
            return math.inf
        elapsed_time = (get_time() - reading.sent_at) * (1 + timing.MAX_CLOCK_DRIFT_RATIO)
        return reading.server_time_us + (elapsed_time + timing.EXPIRY_ROUNDING_ERROR) * 1e6


def _get_age(time_us: int, reading: ServerReading) -> float:
    """Return the seconds from `time_us` to `reading`."""
    return max(reading.server_time_us - time_us, 0) / 1e6
