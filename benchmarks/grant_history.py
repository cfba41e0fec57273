"""The grants recorded in a contended run, and the statistics derived from them."""

from itertools import pairwise
from statistics import median
from typing import NamedTuple


class GrantRecord(NamedTuple):
    """One critical section. The times are values of `time.monotonic`."""

    entered_at: float
    exited_at: float
    requested_at: float
    worker_id: tuple


class GrantHistory:
    """The grants of one run. Raises AssertionError if two critical sections overlap."""

    def __init__(self, grants, started_at, ended_at):
        self._grants = sorted(map(GrantRecord._make, grants))
        self._started_at, self._ended_at = started_at, ended_at
        for earlier, later in pairwise(self._grants):
            if later.entered_at < earlier.exited_at:
                raise AssertionError(f"Critical sections overlap: {earlier} and {later}")

    def get_grants_per_second(self):
        grant_count = sum(
            self._started_at <= grant.entered_at < self._ended_at for grant in self._grants
        )
        return grant_count / (self._ended_at - self._started_at)

    def get_longest_wait_ms(self):
        return 1e3 * max(grant.entered_at - grant.requested_at for grant in self._grants)

    def get_median_hand_off_us(self):
        """Return the median gap between critical sections when another worker was waiting."""
        return 1e6 * median(
            later.entered_at - earlier.exited_at
            for earlier, later in pairwise(self._grants)
            if later.worker_id != earlier.worker_id and later.requested_at < earlier.exited_at
        )
