"""The correctness rules. Each accepts a `History` and produces one message per violation."""

import math
from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate, pairwise
from operator import attrgetter

from tests.chaos.history import EXCLUSIVE, SHARED


def check_mutual_exclusion(history):
    """Check that no two conflicting leases are valid at the same time."""
    for grants in _group_grants(history.grants, "lock_name").values():
        active_grants = []
        for grant in grants:
            if not grant.last_valid_at:
                continue
            active_grants = [
                other for other in active_grants if other.last_valid_at > grant.acquired_at
            ]
            holder_limit = {EXCLUSIVE: 1, SHARED: math.inf}.get(grant.mode) or int(grant.mode)
            has_mode_conflict = any(other.mode != grant.mode for other in active_grants)
            if len(active_grants) >= holder_limit or has_mode_conflict:
                yield f"{grant} overlaps {active_grants}"
            active_grants.append(grant)


def check_lease_durability(history):
    """Check that an unexpired lease is lost only if a fault destroyed the record of its grant.

    This rule detects a lost lease even if no other client acquires the lock afterwards.
    """
    data_losses = [fault.effect.data_loss for fault in history.faults if fault.effect.data_loss]
    for grant in history.grants:
        # The server made the grant at an unknown time between `requested_at` and `acquired_at`.
        if grant.loss_detected_at and not any(
            loss.granted_after < grant.acquired_at
            and grant.requested_at < loss.granted_before
            and loss.detectable_at < grant.loss_detected_at
            for loss in data_losses
        ):
            yield f"{grant} was lost before its ttl elapsed, although no fault destroyed it"


def check_fence_order(history):
    """Check that each fence is unique and exceeds that of every provably earlier grant."""
    for grants in _group_grants(history.grants, "lock_name").values():
        acquire_times = [grant.acquired_at for grant in grants]
        # Element n is the highest fence among the first n grants.
        running_max_fences = [0, *accumulate((grant.fence for grant in grants), max)]
        max_fence_by_mode, seen_fences = {}, set()
        for grant in grants:
            # A grant is provably earlier if it was acquired before this grant was requested.
            lower_bound = running_max_fences[bisect_left(acquire_times, grant.requested_at)]
            if grant.last_valid_at:
                # A valid lease was also granted after every conflicting lease that preceded it.
                conflicting_fences = [
                    fence
                    for mode, fence in max_fence_by_mode.items()
                    if mode != grant.mode or mode == EXCLUSIVE
                ]
                lower_bound = max([lower_bound, *conflicting_fences])
                max_fence_by_mode[grant.mode] = max(
                    max_fence_by_mode.get(grant.mode, 0), grant.fence
                )
            if grant.fence in seen_fences:
                yield f"{grant} has a duplicate fence"
            elif grant.fence <= lower_bound:
                yield f"{grant} does not exceed the earlier fence {lower_bound}"
            seen_fences.add(grant.fence)


def check_no_lost_updates(history):
    """Check that the values written to each counter increase, and that the last one is stored."""
    writing_grants = (grant for grant in history.grants if grant.written_value)
    for lock_name, grants in _group_grants(writing_grants, "lock_name").items():
        for earlier, later in pairwise(grants):
            if later.written_value <= earlier.written_value:
                yield f"{later} lost the update of {earlier}"
        final_value = history.final_counters[lock_name]
        if final_value < grants[-1].written_value:
            yield f"counter {lock_name} has the final value {final_value} after {grants[-1]}"


def check_progress(history):
    """Check that every workload of every worker acquires a lock soon after each fault."""
    grants_by_workload = _group_grants(history.grants, "worker_index", "workload")
    for worker_index, workload in history.worker_workloads:
        grants = grants_by_workload[worker_index, workload]
        acquire_times = [grant.acquired_at for grant in grants] + [math.inf]
        for fault in history.faults:
            next_acquired_at = acquire_times[bisect_left(acquire_times, fault.ended_at)]
            timeout = fault.effect.recovery_period + history.progress_timeout
            if next_acquired_at > fault.ended_at + timeout:
                yield (
                    f"workload {workload} of worker {worker_index} acquired no lock within "
                    f"{timeout} s of {fault}"
                )


def check_no_leaked_resources(history):
    """Check that the workers leave no key and no connection in Redis."""
    return history.leaked_resources


def check_no_worker_errors(history):
    """Check that no worker crashes, hangs, or raises an exception other than `LockError`."""
    return history.worker_errors


RULES = (
    check_mutual_exclusion,
    check_lease_durability,
    check_fence_order,
    check_no_lost_updates,
    check_progress,
    check_no_leaked_resources,
    check_no_worker_errors,
)


def find_violations(history):
    """Return the messages of each violated rule, keyed by its function name without `check_`."""
    return {
        rule.__name__.removeprefix("check_"): violations
        for rule in RULES
        if (violations := list(rule(history)))
    }


def _group_grants(grants, *field_names):
    """Group `grants` by the given fields. Each group is sorted by `acquired_at`."""
    groups, get_group_key = defaultdict(list), attrgetter(*field_names)
    for grant in sorted(grants, key=attrgetter("acquired_at")):
        groups[get_group_key(grant)].append(grant)
    return groups
