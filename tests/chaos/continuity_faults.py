"""The faults after which the server at the clients' address may not know every grant.

Each fault has an idle holder, which learns of the fault only from its background checks, and starts
new processes, which know nothing about the previous server.

A holder that is suspended or disconnected for a whole recovery period is outside the guarantee. So
these faults suspend no worker, and the next fault starts only after the recovery period.
"""

import math
import shutil
import time
from contextlib import contextmanager, suppress

import redis

from tests.chaos.history import DataLoss, FaultEffect
from tests.chaos.workloads import LONG_TTL

# The recovery period after a change of server, and the longest one after a proven loss of data.
SHORT_RECOVERY_PERIOD = 2.0
FULL_RECOVERY_PERIOD = max(SHORT_RECOVERY_PERIOD, LONG_TTL)

VOLATILE_POLICIES = "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"
FILLER_VALUE = bytes(256 * 1024)


def restart_empty(run, rng):
    """Restart the server without its data. If it uses AOF, its disk is emptied."""
    server = run.topology.server
    with _replace_clients(run, rng):
        data_loss = _kill_server(server, persisted_until=-math.inf)
        shutil.rmtree(server.directory / "appendonlydir", ignore_errors=True)
        (server.directory / "appendonly.aof").unlink(missing_ok=True)  # The path before Redis 7.
        server.restart()
    return FaultEffect(FULL_RECOVERY_PERIOD, data_loss)


def restart_from_old_rdb(run, rng):
    """Restart the server from a snapshot, which lacks later grants and restores released leases."""
    server, saved_at = run.topology.server, time.monotonic()
    server.admin.save()
    time.sleep(rng.uniform(0, 0.8))
    with _replace_clients(run, rng):
        data_loss = _kill_server(server, persisted_until=saved_at)
        server.restart()
    (server.directory / "dump.rdb").unlink()
    return FaultEffect(FULL_RECOVERY_PERIOD, data_loss)


def restart_from_aof(run, rng):
    """Restart the server from a complete AOF, which must preserve every lease."""
    with _replace_clients(run, rng):
        run.topology.server.restart()
    return FaultEffect(SHORT_RECOVERY_PERIOD)


def move_to_synced_replica(run, rng):
    """Drop the connections, and promote a replica that has every write. No lease may be lost."""
    with _replace_clients(run, rng):
        _switch_over(run.topology)
    return FaultEffect(SHORT_RECOVERY_PERIOD)


def move_to_synced_replica_and_back(run, rng):
    """Switch over twice, so that the address returns to a server that never restarted."""
    _switch_over(run.topology)
    time.sleep(rng.uniform(0, 1.5) * SHORT_RECOVERY_PERIOD)
    return move_to_synced_replica(run, rng)


def move_to_synced_replica_keeping_connections(run, rng):
    """Promote the replica as the address moves. The old primary serves the open connections."""
    with _replace_clients(run, rng):
        replicated_until, moved_at = _detach_replica(run.topology), time.monotonic()
        run.topology.move_address()
    _keep_replaced_primary_writable(rng)
    return _discard_replaced_primary(run.topology, replicated_until, moved_at)


def move_to_detached_replica(run, rng):
    """Move the address to a replica that lacks the latest grants, and drop the connections."""
    return _move_to_detached_replica(run, rng, should_drop_connections=True)


def move_to_detached_replica_keeping_connections(run, rng):
    return _move_to_detached_replica(run, rng, should_drop_connections=False)


def move_to_detached_replica_and_back(run, rng):
    """Return the address to a primary that stayed writable, and lacks the other one's grants."""
    return _move_away_and_back(run, rng, should_drop_connections=True)


def move_to_detached_replica_and_back_keeping_connections(run, rng):
    return _move_away_and_back(run, rng, should_drop_connections=False)


def apply_eviction_pressure(run, rng):
    """Write cache entries until the server has evicted lock keys. No lease may be lost."""
    admin_client = run.topology.server.admin
    admin_client.config_set("maxmemory-policy", rng.choice(VOLATILE_POLICIES))
    run.start_idle_holder(rng)
    run.start_idle_contender()
    # The LRU clock has a resolution of one second, so a shorter fault would evict few lock keys.
    deadline, filler_keys = time.monotonic() + rng.uniform(0.5, 1.5), []
    while time.monotonic() < deadline:
        filler_keys.append(f"filler:{len(filler_keys)}")
        with suppress(redis.OutOfMemoryError):
            admin_client.set(filler_keys[-1], FILLER_VALUE, ex=3600)
    admin_client.delete(*filler_keys)


@contextmanager
def _replace_clients(run, rng):
    """Start an idle holder before the `with` block, and new processes immediately after it.

    Between one and all of the workers are replaced. In the last case, only the idle holder knows
    the previous server.
    """
    run.start_idle_holder(rng)
    replaced_workers = rng.sample(run.workers, rng.randint(1, len(run.workers)))
    for worker in replaced_workers:
        run.kill_worker(worker)
    yield
    run.start_idle_contender()
    for worker in replaced_workers:
        worker.start(rng.random())


def _kill_server(server, persisted_until):
    """Kill `server`, and return the `DataLoss` of the grants after `persisted_until`."""
    killed_at = time.monotonic()
    server.kill()
    return DataLoss(persisted_until, granted_before=time.monotonic(), detectable_at=killed_at)


def _switch_over(topology):
    """Exchange the roles of the two servers without losing a write."""
    topology.wait_until_converged()
    topology.proxy.refuse_connections()
    topology.wait_until_converged()
    topology.promote_replica()
    topology.move_address()
    topology.proxy.accept_connections()
    topology.demote_replaced_primary()


def _detach_replica(topology):
    """Promote the replica, and return a time before which it has received every write."""
    replicated_until = time.monotonic()
    topology.wait_until_converged()
    topology.promote_replica()
    return replicated_until


def _move_to_detached_replica(run, rng, should_drop_connections):
    replicated_until = _detach_replica(run.topology)
    time.sleep(rng.uniform(0, 1))
    moved_at = _move_address(run, rng, should_drop_connections)
    return _discard_replaced_primary(run.topology, replicated_until, moved_at)


def _move_away_and_back(run, rng, should_drop_connections):
    replicated_until, moved_at = _detach_replica(run.topology), time.monotonic()
    run.topology.move_address()
    run.topology.proxy.drop_connections()
    # The idle holder of the return move waits until the promoted replica has granted its lock.
    _move_address(run, rng, should_drop_connections)
    return _discard_replaced_primary(run.topology, replicated_until, moved_at)


def _move_address(run, rng, should_drop_connections):
    """Move the address between two writable primaries, and return the time of the move."""
    with _replace_clients(run, rng):
        moved_at = time.monotonic()
        run.topology.move_address()
        if should_drop_connections:
            run.topology.proxy.drop_connections()
    if not should_drop_connections:
        _keep_replaced_primary_writable(rng)
    return moved_at


def _keep_replaced_primary_writable(rng):
    """Sleep, in most cases past the short recovery period, while both primaries accept writes."""
    time.sleep(rng.uniform(0.5, 2) * SHORT_RECOVERY_PERIOD)


def _discard_replaced_primary(topology, replicated_until, moved_at):
    """Demote the replaced primary, and return the `FaultEffect` of its unreplicated grants."""
    topology.demote_replaced_primary()
    data_loss = DataLoss(replicated_until, granted_before=time.monotonic(), detectable_at=moved_at)
    return FaultEffect(FULL_RECOVERY_PERIOD, data_loss)
