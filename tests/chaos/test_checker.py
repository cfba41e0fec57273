"""Tests the boundary cases of each checker rule on small histories."""

from dataclasses import replace

import pytest

from tests.chaos.checker import find_violations
from tests.chaos.history import (
    EXCLUSIVE,
    SHARED,
    DataLoss,
    FaultEffect,
    FaultRecord,
    Grant,
    GrantJournal,
    History,
    read_grants,
)


def create_grant(mode, fence, acquired_at, last_valid_at, requested_at=0, written_value=0):
    return Grant(
        0, "workload", "a", mode, fence, requested_at, acquired_at, last_valid_at, written_value
    )


def find_violated_rules(*grants, **history_fields):
    return set(find_violations(History(list(grants), **history_fields)))


@pytest.mark.parametrize(
    ("modes", "has_conflict"),
    [
        ((EXCLUSIVE, EXCLUSIVE), True),
        ((EXCLUSIVE, SHARED), True),
        ((SHARED, SHARED, EXCLUSIVE), True),
        ((SHARED, SHARED, SHARED), False),
        (("2", "2"), False),
        (("2", "2", "2"), True),
    ],
)
def test_mutual_exclusion_is_violated_only_by_overlapping_conflicting_modes(modes, has_conflict):
    overlapping = [create_grant(mode, index, index, 10) for index, mode in enumerate(modes, 1)]
    assert find_violated_rules(*overlapping) == ({"mutual_exclusion"} if has_conflict else set())
    sequential = [
        create_grant(mode, index, index, index + 0.5) for index, mode in enumerate(modes, 1)
    ]
    assert not find_violated_rules(*sequential)


def test_grant_that_is_expired_on_arrival_violates_no_rule():
    valid_grant = create_grant(EXCLUSIVE, 2, 1, 5)
    expired_grant = create_grant(EXCLUSIVE, 1, 3, last_valid_at=0)
    assert not find_violated_rules(valid_grant, expired_grant)


@pytest.mark.parametrize(
    ("data_loss", "is_loss_allowed"),
    [
        (DataLoss(granted_after=0, granted_before=3, detectable_at=3), True),
        (DataLoss(granted_after=1.5, granted_before=1.6, detectable_at=3), True),
        (DataLoss(granted_after=2.5, granted_before=3, detectable_at=3), False),
        (DataLoss(granted_after=0, granted_before=0.5, detectable_at=0.5), False),
        (DataLoss(granted_after=0, granted_before=5, detectable_at=5), False),
        (None, False),
    ],
)
def test_lost_lease_is_allowed_only_if_fault_destroyed_its_grant(data_loss, is_loss_allowed):
    lost_grant = replace(create_grant(EXCLUSIVE, 1, 2, 3, requested_at=1), loss_detected_at=4)
    fault = FaultRecord("any", 0, 6, FaultEffect(data_loss=data_loss))
    expected_rules = set() if is_loss_allowed else {"lease_durability"}
    assert find_violated_rules(lost_grant, faults=[fault]) == expected_rules


def test_data_loss_allows_neither_overlapping_leases_nor_falling_fences():
    fault = FaultRecord("any", 2, 3, FaultEffect(4, DataLoss(0, 3, 2)))
    grants = create_grant(EXCLUSIVE, 2, 1, 5), create_grant(EXCLUSIVE, 1, 4, 6)
    assert find_violated_rules(*grants, faults=[fault]) == {"mutual_exclusion", "fence_order"}


def test_fences_may_be_out_of_order_only_for_concurrent_read_requests():
    first_grant = create_grant(SHARED, 2, 1, 2)
    concurrent_read = create_grant(SHARED, 1, 3, 4)
    later_read = create_grant(SHARED, 1, 3, 4, requested_at=2.5)
    concurrent_write = create_grant(EXCLUSIVE, 1, 3, 4)
    read_with_same_fence = create_grant(SHARED, 2, 3, 4)
    assert not find_violated_rules(first_grant, concurrent_read)
    assert find_violated_rules(first_grant, later_read) == {"fence_order"}
    assert find_violated_rules(first_grant, concurrent_write) == {"fence_order"}
    assert find_violated_rules(first_grant, read_with_same_fence) == {"fence_order"}


@pytest.mark.parametrize(
    ("second_value", "final_value", "is_update_lost"), [(2, 2, False), (1, 1, True), (2, 1, True)]
)
def test_update_is_lost_if_counter_repeats_or_decreases(second_value, final_value, is_update_lost):
    grants = (
        create_grant(EXCLUSIVE, 1, 1, 2, written_value=1),
        create_grant(EXCLUSIVE, 2, 3, 4, written_value=second_value),
    )
    expected_rules = {"no_lost_updates"} if is_update_lost else set()
    assert find_violated_rules(*grants, final_counters={"a": final_value}) == expected_rules


@pytest.mark.parametrize(
    ("acquired_at", "recovery_period", "is_stalled"),
    [(1.5, 0, True), (6, 0, False), (8, 0, True), (3, 2, False), (8, 2, False), (10, 2, True)],
)
def test_progress_timeout_starts_after_recovery_period(acquired_at, recovery_period, is_stalled):
    violated_rules = find_violated_rules(
        create_grant(EXCLUSIVE, 1, acquired_at, 11),
        faults=[FaultRecord("any", 1, 2, FaultEffect(recovery_period))],
        worker_workloads=[(0, "workload")],
        progress_timeout=5,
    )
    assert violated_rules == ({"progress"} if is_stalled else set())


def test_read_grants_returns_latest_record_and_ignores_truncated_line(tmp_path):
    class FakeLease:
        held = True

    journal, grant = GrantJournal(tmp_path), create_grant(EXCLUSIVE, 1, 1, 0)
    journal.record_grant(grant, FakeLease)
    FakeLease.held, grant.written_value = False, 7
    journal.record_grant(grant, FakeLease)
    (path,) = tmp_path.iterdir()
    path.write_text(path.read_text() + "0 workload a excl")

    (loaded_grant,) = read_grants(tmp_path)
    assert loaded_grant.last_valid_at == pytest.approx(grant.last_valid_at, abs=1e-6)
    assert loaded_grant.written_value == 7
