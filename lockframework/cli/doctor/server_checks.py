"""Checks the latency, version, configuration and replication state of one primary."""

import re
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress

from redis import Redis
from redis.exceptions import NoPermissionError, ResponseError

from lockframework import Settings
from lockframework.cli.doctor.check_result import CheckResult
from lockframework.durability.server_info import ServerInfo, parse_server_info

_PING_COUNT = 5
# In seconds. A contended lock allows at most one hand-off per round trip.
_SLOW_ROUND_TRIP_TIME = 0.02
_HOLDER_RECORD_NOTE = "holders are also recorded in keys without a ttl"


def measure_round_trip_time(client: Redis) -> float:
    """Return the median duration of several PING commands, in seconds."""
    durations = []
    with client.client() as single_connection_client:
        for _ in range(_PING_COUNT):
            started_at = time.perf_counter()
            with suppress(NoPermissionError):  # An error reply also completes a round trip.
                single_connection_client.ping()
            durations.append(time.perf_counter() - started_at)
    return statistics.median(durations)


def check_latency(round_trip_time: float, settings: Settings) -> CheckResult:
    """Compare `round_trip_time`, in seconds, with the shortest configured ttl."""
    detail = f"{round_trip_time * 1000:.2f} ms per round trip"
    min_ttl = min(policy.ttl for policy in (settings.lock, *settings.lock.policies.values()))
    if round_trip_time > min_ttl.total_seconds() / 4:
        fix = "Raise the shortest ttl well above four round trips, or renewals will come too late."
        return CheckResult("latency", "problem", detail, fix)
    if round_trip_time > _SLOW_ROUND_TRIP_TIME:
        fix = "Reduce the network latency to Redis, or check its SLOWLOG."
        return CheckResult("latency", "warning", detail, fix)
    return CheckResult("latency", "ok", detail)


def fetch_server_info(client: Redis) -> ServerInfo | None:
    """Return the server's INFO snapshot, or None if the server rejects the command."""
    # Redis.info() is not used, because it converts the reply to a dict.
    connection = client.connection_pool.get_connection()
    try:
        connection.send_command("INFO")
        return parse_server_info(connection.read_response())
    except ResponseError:
        return None
    finally:
        client.connection_pool.release(connection)


def check_server_info(info: ServerInfo | None, settings: Settings) -> Iterator[CheckResult]:
    """Yield the results of the checks that use INFO. `info` is None if INFO is denied."""
    if info is None:
        detail = (
            "INFO is denied, so version, eviction, persistence and replicas are not checked. "
            "Locks are safe from volatile-* eviction, but not from allkeys-*"
        )
        yield CheckResult("permissions", "warning", detail, "Grant +info.")
        return
    yield _check_version(info, settings)
    yield _check_eviction(info, settings)
    yield _check_persistence(info)
    yield _check_replicas(info, settings)


def _check_version(info: ServerInfo, settings: Settings) -> CheckResult:
    version = info.redis_version
    min_version = (7, 0) if settings.redis.cluster else (6, 0)
    requirement = "Redis {}.{} or newer".format(*min_version)
    if not (version_match := re.search(r"(\d+)\.(\d+)", version)):
        fix = f"Check that the server is compatible with {requirement}."
        return CheckResult("version", "warning", "INFO does not show the version", fix)
    product = f"Valkey {info.valkey_version}" if info.valkey_version else f"Redis {version}"
    if tuple(map(int, version_match.groups())) < min_version:
        fix = f"Upgrade to {requirement}."
        return CheckResult("version", "problem", f"{product} is too old", fix)
    return CheckResult("version", "ok", product)


def _check_eviction(info: ServerInfo, settings: Settings) -> CheckResult:
    policy = info.maxmemory_policy
    if policy == "noeviction":
        return CheckResult("eviction", "ok", "maxmemory-policy is noeviction")
    if not info.can_evict:
        detail = f"with no maxmemory, {policy or 'the server'} evicts nothing"
        return CheckResult("eviction", "ok", detail)
    if not policy:
        detail = f"INFO hides maxmemory-policy; {_HOLDER_RECORD_NOTE}, which only allkeys-* evicts"
        return CheckResult("eviction", "ok", detail)
    subject = f"maxmemory-policy {policy}"
    if info.maxmemory is None:
        subject += ", with a hidden maxmemory,"
    if policy.startswith("volatile-"):
        detail = f"{subject} evicts only keys with a ttl; {_HOLDER_RECORD_NOTE}"
        return CheckResult("eviction", "ok", detail)
    return CheckResult(
        "eviction",
        "warning" if settings.lock.allow_eviction else "problem",
        f"{subject} can evict a held lock and the record of its holder",
        "Set maxmemory-policy volatile-lru and give every cache entry a ttl, or use a separate "
        "Redis server for locks.",
    )


def _check_persistence(info: ServerInfo) -> CheckResult:
    if info.has_disk_write_error:
        fix = "Check the server's disk and log: Redis may reject writes until it can save."
        return CheckResult("persistence", "warning", "the last write to disk failed", fix)
    if not info.is_aof_enabled:
        detail = (
            "AOF is off or not reported, so a restart can end the held leases, and pause grants "
            "for up to a ttl"
        )
        fix = "Set appendonly yes, appendfsync always, if leases must survive a restart."
        return CheckResult("persistence", "warning", detail, fix)
    return CheckResult("persistence", "ok", "AOF is on")


def _check_replicas(info: ServerInfo, settings: Settings) -> CheckResult:
    if info.is_replica:
        fix = f"Connect to its primary, {info.primary_host}:{info.primary_port}."
        return CheckResult("replicas", "problem", "this server is a replica", fix)
    online_count = len(info.replication.online_replicas)
    required_count = settings.lock.replicas
    if required_count != "auto" and required_count > online_count:
        detail = f"{online_count} online, but lock.replicas requires {required_count}"
        return CheckResult("replicas", "problem", detail, "Add replicas, or lower lock.replicas.")
    if required_count != "auto" and required_count < online_count:
        detail = (
            f"{online_count} online, but only {required_count} must confirm a grant: "
            "a failover can end a lease"
        )
        return CheckResult("replicas", "warning", detail, "Set lock.replicas: auto.")
    if online_count:
        return CheckResult("replicas", "ok", f"{online_count} online")
    if settings.redis.sentinel or settings.redis.cluster:
        return CheckResult("replicas", "warning", "none, so it cannot fail over", "Add a replica.")
    return CheckResult("replicas", "ok", "none")
