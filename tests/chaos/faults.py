"""The injectable faults, and their schedule.

Each fault is a function that accepts the `ChaosRun` and a seeded `random.Random`, and returns when
the fault has ended. It returns a `FaultEffect` if it may start a recovery period or destroy leases.
"""

import time
from contextlib import contextmanager, suppress

import redis

from tests.chaos import continuity_faults
from tests.chaos.continuity_faults import SHORT_RECOVERY_PERIOD
from tests.chaos.deployments import RestrictedUserMixin
from tests.chaos.history import FaultEffect
from tests.chaos.worker import CLIENT_NAME
from tests.chaos.workloads import CONTENDED_LOCK_NAMES, SHORT_TTL


def kill_worker(run, rng):
    worker = rng.choice(run.workers)
    run.kill_worker(worker)
    worker.start(rng.random())


def pause_worker(run, rng):
    with _pause_process(rng.choice(run.workers)):
        time.sleep(rng.uniform(0.1, 1.5) * SHORT_TTL)


def drop_connections(run, rng):
    admin_client = _choose_primary(run, rng).admin
    for connection in admin_client.client_list():
        if connection["name"] == CLIENT_NAME:
            admin_client.client_kill_filter(_id=connection["id"])


def delay_connections(run, rng):
    delay = rng.uniform(0.005, 0.15)
    for proxy in run.proxy_by_server_port.values():
        proxy.delay = delay
    time.sleep(0.4)
    for proxy in run.proxy_by_server_port.values():
        proxy.delay = 0


def drop_replies(run, rng):
    proxy = run.proxy_by_server_port[_choose_primary(run, rng).port]
    proxy.buffer_replies()
    time.sleep(0.05)
    proxy.drop_connections()
    proxy.resume_traffic()


def partition_workers(run, rng):
    """Buffer the proxied traffic of a primary, so that requests arrive after some leases expire."""
    proxy = run.proxy_by_server_port[_choose_primary(run, rng).port]
    proxy.pause_traffic()
    time.sleep(rng.uniform(0.2, 2) * SHORT_TTL)
    proxy.resume_traffic()


def flush_scripts(run, rng):
    _choose_primary(run, rng).admin.script_flush()
    # Without INFO, clients identify the server process by a marker in its script cache.
    is_info_denied = isinstance(run.topology, RestrictedUserMixin)
    return FaultEffect(SHORT_RECOVERY_PERIOD if is_info_denied else 0)


def pause_primary_briefly(run, rng):
    """Pause a primary for less time than a failover needs."""
    with _pause_process(_choose_primary(run, rng)):
        time.sleep(rng.uniform(0.05, 0.4))


def pause_replica(run, rng):
    with _pause_process(_choose_replica(run, _choose_primary(run, rng), rng)):
        time.sleep(rng.uniform(0.1, 0.8))
    run.topology.wait_until_converged()


def restart_replica(run, rng):
    _choose_replica(run, _choose_primary(run, rng), rng).restart()
    run.topology.wait_until_converged()


def force_failover(run, rng):
    run.topology.run_failover(_choose_lock_key(rng))
    return FaultEffect(SHORT_RECOVERY_PERIOD)


def kill_primary(run, rng):
    """Disconnect the replicas of a primary and then kill it, so that its last writes are lost.

    One worker is paused during the failover. If that worker has an unreplicated grant, it cannot
    release the lease before another worker acquires the same lock.
    """
    primary = _choose_primary(run, rng)
    replicas = run.topology.get_replicas(primary)
    for replica in replicas:
        replica.pause()
    with suppress(redis.ConnectionError):
        primary.admin.client_kill_filter(_type="replica")
    time.sleep(rng.uniform(0, 0.2))
    primary.kill()
    for replica in replicas:
        replica.resume()
    with _pause_process(rng.choice(run.workers)):
        run.topology.wait_until_converged()
        time.sleep(0.5)
    primary.restart()
    run.topology.wait_until_converged()
    return FaultEffect(SHORT_RECOVERY_PERIOD)


def pause_primary_until_failover(run, rng):
    """Pause a primary until it is replaced, so that it resumes with a stale primary role."""
    with _pause_process(_choose_primary(run, rng)):
        run.topology.wait_until_converged()
    run.topology.wait_until_converged()
    return FaultEffect(SHORT_RECOVERY_PERIOD)


def migrate_slot(run, rng):
    handover_delay = rng.uniform(0, 0.2)
    run.topology.migrate_slot(_choose_lock_key(rng), lambda: time.sleep(handover_delay))


# A weight is the number of times that a fault occurs in one cycle of the schedule. Failovers have
# low weights because each takes several seconds.
_COMMON_FAULT_WEIGHTS = {
    kill_worker: 4,
    pause_worker: 4,
    drop_connections: 4,
    delay_connections: 2,
    drop_replies: 4,
    partition_workers: 2,
    flush_scripts: 3,
    pause_primary_briefly: 2,
}
_REPLICATED_FAULT_WEIGHTS = _COMMON_FAULT_WEIGHTS | {
    pause_replica: 2,
    restart_replica: 1,
    force_failover: 2,
    kill_primary: 1,
    pause_primary_until_failover: 1,
}
_RESTART_FAULT_WEIGHTS = _COMMON_FAULT_WEIGHTS | {
    continuity_faults.restart_empty: 3,
    continuity_faults.restart_from_old_rdb: 3,
}
_SINGLE_ADDRESS_FAULT_WEIGHTS = dict.fromkeys(_COMMON_FAULT_WEIGHTS, 2) | {
    continuity_faults.move_to_synced_replica: 1,
    continuity_faults.move_to_synced_replica_and_back: 1,
    continuity_faults.move_to_synced_replica_keeping_connections: 1,
    continuity_faults.move_to_detached_replica: 2,
    continuity_faults.move_to_detached_replica_keeping_connections: 2,
    # docs/guarantees.md lists these faults as not covered, so only `--only` selects them.
    continuity_faults.move_to_detached_replica_and_back: 0,
    continuity_faults.move_to_detached_replica_and_back_keeping_connections: 0,
}
FAULT_WEIGHTS_BY_TOPOLOGY = {
    "standalone": _RESTART_FAULT_WEIGHTS,
    "restricted": _RESTART_FAULT_WEIGHTS,
    "aof": _COMMON_FAULT_WEIGHTS
    | {continuity_faults.restart_empty: 4, continuity_faults.restart_from_aof: 2},
    "evicting": _COMMON_FAULT_WEIGHTS
    | {
        continuity_faults.apply_eviction_pressure: 10,
        continuity_faults.restart_empty: 1,
        continuity_faults.restart_from_old_rdb: 1,
    },
    "single-address": _SINGLE_ADDRESS_FAULT_WEIGHTS,
    "single-address-restricted": _SINGLE_ADDRESS_FAULT_WEIGHTS,
    "sentinel": _REPLICATED_FAULT_WEIGHTS,
    "cluster": _REPLICATED_FAULT_WEIGHTS | {migrate_slot: 5},
}


def generate_schedule(fault_weights, rng):
    """Yield faults indefinitely in shuffled cycles, so that every kind of fault occurs early."""
    cycle = [fault for fault, weight in fault_weights.items() for _ in range(weight)]
    while True:
        yield from rng.sample(cycle, len(cycle))


def _choose_lock_key(rng):
    return f"lock:{rng.choice(CONTENDED_LOCK_NAMES)}"


def _choose_primary(run, rng):
    return run.topology.get_primary(_choose_lock_key(rng))


def _choose_replica(run, primary, rng):
    run.topology.wait_until_converged()
    replicas = run.topology.get_replicas(primary)
    return replicas[int(rng.random() * len(replicas))]


@contextmanager
def _pause_process(process):
    """Pause a `Worker` or a `Server` for the duration of the `with` block."""
    process.pause()
    try:
        yield
    finally:
        process.resume()
