"""What a program pays for continuity when its server has lost nothing."""

import time
import uuid

import pytest

from lockframework.embedded_server import EmbeddedServer
from tests.continuity.contention import open_background_connections
from tests.continuity.deployments import enable_eviction
from tests.support import Proxy

# This is far above the time of a first connection, and below that of a recovery period.
MAX_UNDELAYED_DURATION = 1.0


def measure_first_lock(locks):
    """Return the seconds that `locks` takes to acquire and release a lock without waiting."""
    started_at = time.monotonic()
    with locks.lock("a", wait=0):
        pass
    return time.monotonic() - started_at


@pytest.mark.parametrize("options", [{}, {"wait": 0}], ids=str)
def test_first_lock_on_plain_server_comes_within_three_seconds(
    create_services, contention, plain_server, options
):
    started_at = time.monotonic()
    leases = contention.hold_locks(create_services(plain_server.redis), **options)
    assert time.monotonic() - started_at < 3
    assert all(lease.held for lease in leases)


def test_health_check_passes_on_plain_server_that_has_just_started(create_container, plain_server):
    health = create_container(plain_server.redis).locks().health()
    assert health, health


def test_first_lock_on_embedded_server_is_not_delayed(create_service):
    with EmbeddedServer() as server:
        assert measure_first_lock(create_service(server.settings)) < MAX_UNDELAYED_DURATION


@pytest.mark.parametrize("server_fixture", ["server", "plain_server"])
def test_suite_that_flushes_between_tests_is_not_delayed(request, create_container, server_fixture):
    """Each simulated test has a container of its own, which ends right after its only lock."""
    server, durations = request.getfixturevalue(server_fixture), []
    for flush in [server.admin.flushdb, server.admin.flushall] * 3:
        container = create_container(server.redis)
        durations.append(measure_first_lock(container.locks()))
        container.shutdown_resources()
        flush()
    assert max(durations[1:]) < MAX_UNDELAYED_DURATION, durations


def test_running_and_new_services_are_not_delayed_by_flush_or_new_prefix(
    create_services, plain_server
):
    running_services = create_services(plain_server.redis)
    measure_first_lock(running_services[0])
    for _ in range(3):
        for locks in running_services:
            locks.acquire("unreleased", shared=True)
        plain_server.admin.flushall()
        for locks in (
            *create_services(plain_server.redis),
            *create_services(plain_server.redis, prefix=f"{uuid.uuid4().hex}:"),
            *running_services,
        ):
            assert measure_first_lock(locks) < MAX_UNDELAYED_DURATION


@pytest.mark.parametrize("can_evict", [False, True], ids=["noeviction", "volatile-lru"])
def test_uncontended_cycle_takes_two_round_trips(create_service, server, prefix, can_evict):
    if can_evict:
        enable_eviction(server)
    with Proxy(server.port) as proxy:
        locks = create_service(server.redis | {"port": proxy.port})
        open_background_connections([locks])
        initial_request_count, started_at = proxy.request_count, time.monotonic()
        for options in [{}, {"shared": True}, {"limit": 2}] * 50:
            locks.acquire("cycle", **options).release()
        requests = proxy.requests[initial_request_count:]
        max_periodic_count = 2 + 3 * (time.monotonic() - started_at)
    assert sum(f"{prefix}cycle".encode() in request for request in requests) == 300
    assert len(requests) <= 300 + max_periodic_count
