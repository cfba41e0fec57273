"""Decides whether a server continues its epoch, and what its record must say. All of it is pure."""

from collections.abc import Container
from typing import NamedTuple

from lockframework.durability.server_info import ServerInfo
from lockframework.protocol.epoch import Epoch, EpochCause, get_epoch_marker, get_recovered_marker


class ServerReading(NamedTuple):
    """What one check has read from a server.

    Attributes:
        info: The INFO reply, or None if INFO is denied.
        epoch: The stored epoch, or None if there is no valid record.
        has_marker: Whether the server has the marker that `select_marker` returns.
        sent_at: When the check was sent, on the lease clock.
    """

    info: ServerInfo | None
    epoch: Epoch | None
    has_marker: bool
    interpreter_id: str
    server_time_us: int
    sent_at: float

    @property
    def run_id(self) -> str:
        """The server's run id, or "" if it does not show one."""
        return self.info.run_id if self.info else ""

    @property
    def promotion_id(self) -> str:
        """The id of the server's latest promotion, or "" if it shows none."""
        return self.info.promotion_id if self.info else ""

    @property
    def can_evict(self) -> bool:
        """Whether the server may evict keys, or does not say."""
        return not self.info or self.info.can_evict


def select_marker(epoch: Epoch | None, run_id: str) -> bytes | None:
    """Return the marker to look for, or None if the run ids already identify the process."""
    if not epoch:
        return get_recovered_marker(run_id)
    return None if epoch.run_id and run_id else get_epoch_marker(epoch.id)


def find_break(
    reading: ServerReading, known_epoch: Epoch | None, past_epoch_ids: Container[str]
) -> EpochCause | None:
    """Return why a new epoch must begin, or None if the stored one continues.

    Args:
        reading: The current state of the server.
        known_epoch: The epoch that this client last saw at the server's address.
        past_epoch_ids: The epochs that this client has seen end.
    """
    info, epoch = reading.info, reading.epoch
    was_promoted = bool(info and info.promotion_id and info.has_replicated)
    if not epoch:
        if reading.has_marker and not _is_other_process(known_epoch, reading.run_id):
            return EpochCause.FLUSH
        return EpochCause.POSSIBLE_LOSS if was_promoted else EpochCause.RESTART
    if not _is_same_process(reading, epoch):
        may_have_all_data = not info or info.is_aof_enabled or was_promoted
        return EpochCause.POSSIBLE_LOSS if may_have_all_data else EpochCause.RESTART
    if epoch.run_id and reading.promotion_id not in ("", epoch.promotion_id):
        return EpochCause.POSSIBLE_LOSS  # The process was a replica in the meantime.
    if max(epoch.started_at_us, epoch.data_lost_at_us) > reading.server_time_us:
        return EpochCause.POSSIBLE_LOSS  # The clock went back, so the record's times cannot age.
    # An address that returns to an earlier server shows that server's outdated record.
    if epoch.id in past_epoch_ids or (reading.can_evict and not epoch.is_guarded):
        return EpochCause.POSSIBLE_LOSS
    return None


def _is_same_process(reading: ServerReading, epoch: Epoch) -> bool:
    if epoch.run_id and reading.run_id:
        return epoch.run_id == reading.run_id
    # A server that answers INFO without a run id is a service, which may have many interpreters.
    is_same_interpreter = bool(reading.info) or reading.interpreter_id == epoch.interpreter_id
    return reading.has_marker and is_same_interpreter


def _is_other_process(epoch: Epoch | None, run_id: str) -> bool:
    """Return whether `run_id` shows that `epoch` belongs to another server process."""
    return bool(epoch and epoch.run_id and run_id and epoch.run_id != run_id)


def begin_epoch(reading: ServerReading, cause: EpochCause, epoch_id: str) -> Epoch:
    """Return the record of a new epoch. A proved loss and a minimum fence carry over."""
    previous = reading.epoch
    data_lost_at_us = previous.data_lost_at_us if previous else 0
    return Epoch(
        id=epoch_id,
        run_id=reading.run_id,
        promotion_id=reading.promotion_id,
        interpreter_id=reading.interpreter_id,
        cause=cause,
        started_at_us=reading.server_time_us,
        is_guarded=reading.can_evict,
        data_lost_at_us=min(data_lost_at_us, reading.server_time_us),  # The clock can go back.
        min_fence=previous.min_fence if previous else 0,
    )


def find_restart_time_us(reading: ServerReading, epoch: Epoch, known_epoch: Epoch | None) -> int:
    """Return when the server restarted without the data of `known_epoch`, or 0 if it did not.

    Only a client that knew the previous process can tell such a restart from a new installation.
    """
    if not known_epoch or known_epoch.id == epoch.id or epoch.cause is not EpochCause.RESTART:
        return 0
    if reading.run_id and reading.run_id == known_epoch.run_id:  # The record came with a slot.
        return 0
    # The uptime is a difference of whole seconds, so it may be one second too high.
    uptime_us = max(reading.info.uptime - 1, 0) * 1_000_000 if reading.info else 0
    return min(reading.server_time_us - uptime_us, epoch.started_at_us)
