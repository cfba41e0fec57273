"""Runs all `doctor` checks against the primaries and sentinels of a deployment."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from redis import Redis, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from lockframework import LockContainer, Settings
from lockframework.cli.doctor.check_result import CheckResult
from lockframework.cli.doctor.permission_checks import (
    check_optional_permissions,
    check_required_permissions,
)
from lockframework.cli.doctor.server_checks import (
    check_latency,
    check_server_info,
    fetch_server_info,
    measure_round_trip_time,
)
from lockframework.cli.doctor.topology_checks import check_topology, is_sharded_endpoint
from lockframework.cli.errors import REDIS_ERRORS
from lockframework.clients.advice import find_connection_advice
from lockframework.clients.options import build_sentinel_options
from lockframework.config import RedisSettings
from lockframework.discovery.primary_clients import PrimaryClients, open_primary_clients


def run_checks(container: LockContainer) -> Iterator[CheckResult]:
    """Yield the results of all checks for the deployment that `container` is configured for."""
    settings = container.settings()
    try:
        with open_primary_clients(settings.redis) as primaries:
            results = list(_check_primaries(primaries, settings))
    except REDIS_ERRORS as error:
        results = [_create_reachability_problem(error)]
    yield from results
    yield from _check_sentinels(settings.redis)
    # After a problem, the trial lock would fail for the reason that is already reported.
    if all(result.status != "problem" for result in results):
        yield check_required_permissions(container)


def _check_primaries(primaries: PrimaryClients, settings: Settings) -> Iterator[CheckResult]:
    # Equal results are merged, so that each is printed once for a large cluster.
    addresses_by_result: dict[CheckResult, list[str]] = defaultdict(list)
    round_trip_times = {}
    for address, client in primaries.clients_by_address.items():
        try:
            round_trip_time = measure_round_trip_time(client)
            results = _check_primary(client, settings)
            round_trip_times[address] = round_trip_time
        except REDIS_ERRORS as error:
            results = [_create_reachability_problem(error)]
        for result in results:
            addresses_by_result[result].append(address)
    if round_trip_times:
        yield CheckResult("reachability", "ok", ", ".join(round_trip_times))
        yield check_latency(max(round_trip_times.values()), settings)
    if slot_count := primaries.unassigned_slot_count:
        detail = f"{slot_count} slots have no primary, so their locks cannot be acquired"
        yield CheckResult("slots", "problem", detail, "Run redis-cli --cluster fix.")
    for result, addresses in addresses_by_result.items():
        applies_to_all = len(addresses) == len(primaries.clients_by_address)
        yield result if applies_to_all else replace(result, servers=tuple(addresses))


def _check_primary(client: Redis, settings: Settings) -> list[CheckResult]:
    info, is_sharded = fetch_server_info(client), is_sharded_endpoint(client, settings)
    results = list(check_topology(client, info, settings, is_sharded))
    if all(result.status != "problem" for result in results):
        results += check_server_info(info, settings)
        results += check_optional_permissions(client, settings, is_sharded)
    return results


def _create_reachability_problem(error: Exception) -> CheckResult:
    fix = "Check that Redis is running, and its address, topology and TLS settings."
    if any(isinstance(cause, exceptions.AuthenticationError) for cause in (error, error.__cause__)):
        fix = "Correct redis.username and redis.password."
    elif isinstance(error, exceptions.ResponseError):
        fix = "Redis rejected a command: check redis.database and the user's ACL permissions."
    elif advice := find_connection_advice(str(error)):
        fix += f" In particular, {advice}."
    return CheckResult("reachability", "problem", str(error), fix)


def _check_sentinels(redis_settings: RedisSettings) -> Iterator[CheckResult]:
    if not redis_settings.sentinel:
        return
    warnings = []
    for node in redis_settings.sentinel.nodes:
        try:
            options = build_sentinel_options(redis_settings)
            with Redis(*node, retry=Retry(NoBackoff(), 0), **options) as sentinel_client:
                sentinel_client.sentinel_ckquorum(redis_settings.sentinel.master)
        except exceptions.NoPermissionError:
            detail, fix = "the quorum is unchecked", "Grant the sentinels' user +sentinel|ckquorum."
            warnings.append(CheckResult("sentinels", "warning", detail, fix, (str(node),)))
        except REDIS_ERRORS as error:
            fix = "Start the sentinel, or correct redis.sentinel.nodes: a failover needs a quorum."
            warnings.append(CheckResult("sentinels", "warning", str(error), fix, (str(node),)))
    yield from warnings or [CheckResult("sentinels", "ok", "all are reachable and have a quorum")]
