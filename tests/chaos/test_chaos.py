"""Runs a short chaos test on several topologies, and checks that the rules detect injected bugs."""

import pytest

from lockframework import AsyncLease, Lease
from lockframework.protocol import scripts
from lockframework.template import RedisTemplate
from tests.chaos import continuity_faults, faults, workloads
from tests.chaos.bugs import disable_continuity
from tests.chaos.chaos_run import DEFAULT_PROGRESS_TIMEOUT, ChaosRun
from tests.chaos.checker import find_violations

SHORT_RUN_FAULTS = {
    "standalone": (
        faults.kill_worker,
        faults.drop_replies,
        faults.flush_scripts,
        faults.pause_worker,
        faults.delay_connections,
        faults.partition_workers,
    ),
    "sentinel": (faults.drop_connections, faults.force_failover),
    "cluster": (faults.migrate_slot, faults.force_failover),
    "restricted": (continuity_faults.restart_from_old_rdb,),
    "single-address": (continuity_faults.move_to_detached_replica_keeping_connections,),
    "evicting": (continuity_faults.apply_eviction_pressure,),
}


@pytest.mark.parametrize("topology_name", SHORT_RUN_FAULTS)
def test_short_chaos_run_violates_no_rule(topology_name, tmp_path, request):
    if topology_name == "cluster":
        request.getfixturevalue("require_cluster_support")
    fault_weights = dict.fromkeys(SHORT_RUN_FAULTS[topology_name], 1)
    history = ChaosRun(topology_name, tmp_path).record_history(
        fault_weights, seed=1, min_grant_count=500, min_fault_count=len(fault_weights)
    )
    assert find_violations(history) == {}
    workloads_with_valid_lease = {grant.workload for grant in history.grants if grant.last_valid_at}
    assert workloads_with_valid_lease >= set(workloads.WORKLOAD_NAMES)
    assert any(grant.written_value for grant in history.grants)


def prepend_lua(script, lua_line):
    """Make the current process send `lua_line` before the source of `script`."""
    script.evalsha_command = script.eval_command = b"EVAL", lua_line + b"\n" + script.source, b"5"


def make_acquire_ignore_holders():
    lua_line = b"if KEYS[1] == 'lock:read-write' then redis.call('DEL', KEYS[1]) end"
    prepend_lua(scripts.ACQUIRE_SCRIPT, lua_line)


def delete_lease_before_release():
    lua_line = b"if KEYS[1]:find('long:') then redis.call('DEL', KEYS[1]) end"
    prepend_lua(scripts.RELEASE_SCRIPT, lua_line)


def make_fences_wrap_around():
    Lease.fence = AsyncLease.fence = property(lambda lease: int(lease.token[-5:]))


def make_writes_ignore_fences():
    workloads.EXPIRED_WRITER_RATIO = 0.2  # A short run needs more writes with an expired lease.
    original_set = RedisTemplate.set
    RedisTemplate.set = lambda self, key, value, fence: original_set(self, key, value)


def make_release_persist_lock_key():
    lua_line = b"if KEYS[1] == 'lock:leader' then return redis.call('PERSIST', KEYS[1]) end"
    prepend_lua(scripts.RELEASE_SCRIPT, lua_line)


def inject_no_fault(run, rng):
    pass


@pytest.mark.parametrize(
    ("inject_bug", "expected_rules"),
    [
        (make_acquire_ignore_holders, {"mutual_exclusion"}),
        (delete_lease_before_release, {"lease_durability"}),
        (make_fences_wrap_around, {"fence_order"}),
        (make_writes_ignore_fences, {"no_lost_updates"}),
        (make_release_persist_lock_key, {"progress", "no_leaked_resources"}),
    ],
)
def test_checker_detects_injected_bug(inject_bug, expected_rules, tmp_path_factory):
    def find_violated_rules(fault_count):
        progress_timeout = 1 if "progress" in expected_rules else DEFAULT_PROGRESS_TIMEOUT
        run = ChaosRun("standalone", tmp_path_factory.mktemp("chaos"), inject_bug, progress_timeout)
        history = run.record_history(
            {inject_no_fault: 1}, seed=1, min_grant_count=0, min_fault_count=fault_count
        )
        assert not history.worker_errors
        return find_violations(history).keys()

    # A bug causes a violation only in some interleavings, so a miss is retried with a longer run.
    assert any(find_violated_rules(fault_count) >= expected_rules for fault_count in (3, 10, 30))


@pytest.mark.parametrize(
    ("topology_name", "inject_fault"),
    [
        ("aof", continuity_faults.restart_empty),
        ("single-address", continuity_faults.move_to_detached_replica),
        ("evicting", continuity_faults.apply_eviction_pressure),
    ],
)
def test_checker_detects_two_holders_without_continuity(
    topology_name, inject_fault, tmp_path_factory
):
    def find_violated_rules(seed):
        run = ChaosRun(topology_name, tmp_path_factory.mktemp("chaos"), disable_continuity)
        history = run.record_history({inject_fault: 1}, seed, min_grant_count=0, min_fault_count=1)
        assert not history.worker_errors
        return find_violations(history).keys()

    # A holder may detect its loss before the next grant, so a miss is retried with another seed.
    assert any("mutual_exclusion" in find_violated_rules(seed) for seed in range(10))
