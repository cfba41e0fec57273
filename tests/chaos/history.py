"""The recorded history of a run. Times come from `time.monotonic()`, which all processes share."""

import os
import time
from dataclasses import dataclass, field, fields
from operator import call
from typing import NamedTuple

# The values of `Grant.mode`. The mode of a semaphore is its permit limit, as a string.
EXCLUSIVE, SHARED = "exclusive", "shared"


@dataclass(slots=True)
class Grant:
    """One lease, as its holder observed it.

    Attributes:
        requested_at: When the acquire call started.
        acquired_at: When the holder received the lease.
        last_valid_at: The last time at which `lease.held` was seen to be true, or 0 if it never
            was.
        written_value: The counter value of a fenced write that completed while the lease was
            valid, or 0 if there was none.
        loss_detected_at: When the holder found that the lease was lost, if that was before its
            initial ttl elapsed. Otherwise 0.
    """

    worker_index: int
    workload: str
    lock_name: str
    mode: str
    fence: int
    requested_at: float
    acquired_at: float
    last_valid_at: float = 0.0
    written_value: int = 0
    loss_detected_at: float = 0.0


class DataLoss(NamedTuple):
    """The leases that a fault may destroy.

    Attributes:
        granted_after: Every grant before this time was persisted or replicated.
        granted_before: The server that lost the grants made none after this time.
        detectable_at: Until this time, clients reached a server that had the leases.
    """

    granted_after: float
    granted_before: float
    detectable_at: float


class FaultEffect(NamedTuple):
    """What the checker must tolerate after a fault.

    Attributes:
        recovery_period: The seconds for which clients may refuse every grant.
        data_loss: The leases that may be lost, or None if every lease must survive.
    """

    recovery_period: float = 0.0
    data_loss: DataLoss | None = None


class FaultRecord(NamedTuple):
    name: str
    started_at: float
    ended_at: float
    effect: FaultEffect = FaultEffect()


@dataclass
class History:
    """The input of the checker.

    Attributes:
        worker_workloads: Every pair of worker index and workload name.
        progress_timeout: The seconds after a fault and its recovery period within which each pair
            must acquire a lock.
        final_counters: The value of each fenced counter at the end of the run, by lock name.
        leaked_resources: A description of each key and connection that remained in Redis.
        worker_errors: A description of each worker that failed or wrote to stderr.
    """

    grants: list[Grant] = field(default_factory=list)
    faults: list[FaultRecord] = field(default_factory=list)
    worker_workloads: list[tuple[int, str]] = field(default_factory=list)
    progress_timeout: float = 0.0
    final_counters: dict[str, int] = field(default_factory=dict)
    leaked_resources: list[str] = field(default_factory=list)
    worker_errors: list[str] = field(default_factory=list)


class GrantJournal:
    """An append-only file of the grants of one process.

    Each line is written by one system call, so SIGKILL can truncate only the last line. A grant is
    appended again whenever its fields change.
    """

    def __init__(self, directory):
        path = directory / f"{os.getpid()}.grants"
        self._file_descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def record_grant(self, grant, lease):
        """Update `grant.last_valid_at`, append `grant`, and return `lease.held`."""
        # The time is read first, because the process may be paused between the two reads.
        checked_at = time.monotonic()
        if is_held := lease.held:
            grant.last_valid_at = checked_at
        line = (
            f"{grant.worker_index} {grant.workload} {grant.lock_name} {grant.mode} {grant.fence} "
            f"{grant.requested_at:.6f} {grant.acquired_at:.6f} {grant.last_valid_at:.6f} "
            f"{grant.written_value} {grant.loss_detected_at:.6f}\n"
        )
        os.write(self._file_descriptor, line.encode())
        return is_held


def read_grants(directory):
    """Yield the latest record of each grant in the journals in `directory`."""
    field_types = [grant_field.type for grant_field in fields(Grant)]
    for path in directory.glob("*.grants"):
        *lines, _truncated_line = path.read_text().split("\n")
        latest_records = {}
        for line in lines:
            grant = Grant(*map(call, field_types, line.split()))
            latest_records[grant.lock_name, grant.fence, grant.acquired_at] = grant
        yield from latest_records.values()
