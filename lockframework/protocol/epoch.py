"""The epoch record, and the marker scripts that identify a server process.

An epoch is a period in which one server process has known every grant. The record has no ttl.

A marker is a script that does nothing. The script cache survives FLUSHALL, but not a restart, and
a replica does not receive it. A cached marker therefore proves that this same process loaded it,
even where INFO is denied. Redis 6 does copy scripts to replicas and RDB files, so there the record
also identifies the process's Lua interpreter.
"""

import hashlib
from enum import Enum
from typing import NamedTuple


class EpochCause(Enum):
    """Why an epoch began. Each value is its encoding in the record."""

    FLUSH = "flush"  # The record was missing on a server that had kept running.
    RESTART = "restart"  # The server started without the data of its predecessor.
    # A failover, a restart with AOF, eviction that was switched on, or a clock that went back.
    POSSIBLE_LOSS = "possible-loss"


class Epoch(NamedTuple):
    """The decoded record. Times are in server microseconds.

    Attributes:
        id: A random identifier.
        run_id: The run id of the server process, or "" if INFO does not show one.
        promotion_id: Identifies the latest promotion of that process, or is "".
        interpreter_id: Identifies the Lua interpreter of that process on Redis 6, or is "".
        is_guarded: Whether the server may evict keys, so that clients use the guarded scripts.
        data_lost_at_us: When leases were lost, if a client has proved a loss. Otherwise it is 0.
        min_fence: A fence that a client saw while the server's clock was behind it, or 0.
    """

    id: str
    run_id: str
    promotion_id: str
    interpreter_id: str
    cause: EpochCause
    started_at_us: int
    is_guarded: bool
    data_lost_at_us: int
    min_fence: int


def encode_epoch(epoch: Epoch) -> bytes:
    """Return the stored form of `epoch`."""
    numbers = epoch.started_at_us, int(epoch.is_guarded), epoch.data_lost_at_us, epoch.min_fence
    words = epoch.id, epoch.run_id, epoch.promotion_id, epoch.interpreter_id, epoch.cause.value
    return " ".join((*words, *map(str, numbers))).encode()


def decode_epoch(record: bytes) -> Epoch | None:
    """Return the epoch in `record`, or None if it is empty or damaged. Extra fields are ignored."""
    try:
        fields = record.decode("ascii").split(" ")
        epoch_id, run_id, promotion_id, interpreter_id, cause = fields[:5]
        started_at_us, is_guarded, data_lost_at_us, min_fence = map(int, fields[5:9])
        return Epoch(
            epoch_id,
            run_id,
            promotion_id,
            interpreter_id,
            EpochCause(cause),
            started_at_us,
            bool(is_guarded),
            data_lost_at_us,
            min_fence,
        )
    except ValueError:
        return None


def get_epoch_marker(epoch_id: str) -> bytes:
    """Return the marker that the server process of an epoch has."""
    return _build_marker(f"epoch {epoch_id}")


def get_recovered_marker(run_id: str) -> bytes:
    """Return the marker of a server process whose first recovery period is over."""
    return _build_marker(f"recovered {run_id}")


def _build_marker(text: str) -> bytes:
    # The digest keeps text that came from the server out of the script's source.
    return b"return 'lf1:%b'" % hashlib.sha256(text.encode()).hexdigest().encode()
