"""One address, with no Sentinel or Cluster discovery, moves from a primary to its replica."""

import time

import pytest

from tests.continuity.contention import (
    CONTENDER_TTL,
    count_held,
    open_background_connections,
    release_leases,
)
from tests.continuity.deployments import APP_LOGIN, set_user_permissions, wait_for_periodic_check
from tests.production.lock_helpers import get_call_count
from tests.support import Proxy, wait_until


def list_app_connections(server):
    return [client for client in server.admin.client_list() if client["user"] == "app"]


@pytest.mark.parametrize("old_primary_state", ["killed", "hung", "writable"])
def test_promotion_of_detached_replica_causes_no_second_holder(
    create_services, contention, failover_pair, old_primary_state
):
    holders = open_background_connections(create_services(failover_pair.redis))
    old_primary = failover_pair.primary
    failover_pair.detach_replica()
    contention.hold_locks(holders)
    if old_primary_state == "killed":
        old_primary.kill()
    elif old_primary_state == "hung":
        old_primary.pause()
    failover_pair.promote_replica()

    contenders = create_services(failover_pair.redis, ttl=CONTENDER_TTL)
    contention.assert_granted(contention.request_locks(contenders))


def test_holder_that_started_after_replica_detached_follows_address(
    create_services, contention, failover_pair
):
    failover_pair.detach_replica()
    contention.hold_locks(open_background_connections(create_services(failover_pair.redis)))
    failover_pair.promote_replica()
    contenders = create_services(failover_pair.redis, ttl=CONTENDER_TTL)
    contention.assert_granted(contention.request_locks(contenders))


def test_holder_follows_address_to_server_that_was_never_a_replica(
    create_services, contention, server, plain_server, monkeypatch
):
    """Nothing points to such a move, so only the routine confirmation detects it."""
    monkeypatch.setattr("lockframework.util.timing.CONFIRMATION_INTERVAL", 0.75)
    plain_server.admin.config_set("requirepass", server.password)
    with Proxy(server.port) as proxy:
        redis = server.redis | {"port": proxy.port}
        contention.hold_locks(open_background_connections(create_services(redis)))
        proxy.move_address(plain_server.port)
        contenders = create_services(redis, ttl=CONTENDER_TTL)
        contention.assert_granted(contention.request_locks(contenders))


@pytest.mark.parametrize(
    ("denied_commands", "old_primary_state"),
    [
        ("-wait", "killed"),
        ("-wait", "writable"),
        ("-wait -@dangerous", "writable"),
    ],
)
def test_failover_with_wait_denied_causes_no_second_holder(
    create_services, contention, failover_pair, denied_commands, old_primary_state
):
    for server in failover_pair.primary, failover_pair.replica:
        set_user_permissions(server, f"~* &* +@all {denied_commands}")
    redis = failover_pair.redis | APP_LOGIN
    holders = open_background_connections(create_services(redis))
    # INFO shows a replica's lag latest if its last acknowledgement came early in a second.
    wait_until(lambda: 0.1 < time.time() % 1 < 0.2)
    failover_pair.wait_for_replica()
    failover_pair.replication_link.pause_traffic()
    contention.hold_locks(holders)
    if old_primary_state == "killed":
        failover_pair.primary.kill()
    failover_pair.promote_replica()
    contention.assert_granted(contention.request_locks(create_services(redis, ttl=CONTENDER_TTL)))


def test_grants_after_promotion_exclude_each_other_while_old_primary_is_writable(
    create_services, contention, failover_pair
):
    """Both processes ask after the promotion, and one is still connected to the old primary."""
    old_services = open_background_connections(create_services(failover_pair.redis))
    confirmed_leases = contention.hold_locks(old_services, "confirmed:")
    failover_pair.promote_replica()
    new_services = create_services(failover_pair.redis)
    requests = [
        request
        for services in (old_services, new_services)
        for request in contention.request_locks(services, wait=3)
    ]
    contention.assert_no_conflict_after(requests)
    assert count_held(confirmed_leases) == len(confirmed_leases)


def test_leases_survive_failover_and_failback(create_services, contention, failover_pair):
    services, leases = create_services(failover_pair.redis), []
    for group in "first:", "second:":
        leases += contention.hold_locks(services, group)
        failover_pair.exchange_roles()
        failover_pair.proxy.drop_connections()
        moved_at = time.monotonic()
        for locks in services:
            locks.acquire("a", wait=4).release()
        assert time.monotonic() - moved_at < 3
        failover_pair.wait_for_replica()

    for lease in leases:
        lease.renew()
    contention.assert_not_granted(contention.request_locks(services, "second:", wait=0))


def test_failback_to_demoted_primary_that_missed_grants_causes_no_second_holder(
    create_services, contention, failover_pair
):
    """The first primary keeps running, but receives no write from the second."""
    holders = open_background_connections(create_services(failover_pair.redis))
    failover_pair.primary.admin.config_set("masterauth", "incorrect")
    failover_pair.exchange_roles()
    failover_pair.proxy.drop_connections()
    contention.hold_locks(holders)
    wait_for_periodic_check(failover_pair.primary)
    failover_pair.promote_replica()
    contenders = create_services(failover_pair.redis, ttl=CONTENDER_TTL)
    contention.assert_granted(contention.request_locks(contenders))


def test_holders_and_waiters_leave_demoted_server(create_services, contention, failover_pair):
    for server in failover_pair.primary, failover_pair.replica:
        set_user_permissions(server, "~* &* +@all")
    redis = failover_pair.redis | APP_LOGIN
    leases = contention.hold_locks(open_background_connections(create_services(redis)))
    waiters = contention.enqueue_waiters(create_services(redis))
    failover_pair.exchange_roles()

    wait_until(lambda: not list_app_connections(failover_pair.replica), 3)
    wait_until(lambda: len(failover_pair.primary.admin.pubsub_channels("lock:*")) == 2, 5)
    release_leases(leases)
    contention.assert_granted(waiters)


def test_only_replica_hangs_and_is_later_promoted(create_services, contention, failover_pair):
    ttl = 8
    holders = create_services(failover_pair.redis)
    leases = contention.hold_locks(holders, "earlier:", ttl=ttl)
    failover_pair.replication_link.pause_traffic()
    paused_at = time.monotonic()

    contention.hold_locks(holders, wait=5)
    assert time.monotonic() - paused_at < 5
    # Only a renewal that was accepted after the pause can make a lease outlast this time.
    outlast_at = paused_at + ttl + 0.5
    wait_until(lambda: time.monotonic() + min(lease.time_left for lease in leases) > outlast_at)

    failover_pair.promote_replica()
    contenders = create_services(failover_pair.redis, ttl=CONTENDER_TTL)
    contention.assert_granted(contention.request_locks(contenders))


def test_wait_is_sent_again_after_it_is_allowed(create_services, failover_pair):
    primary = failover_pair.primary
    set_user_permissions(primary, "~* &* +@all -wait")
    services = create_services(failover_pair.redis | APP_LOGIN)
    for locks in services:
        locks.acquire("a").release()
    set_user_permissions(primary, "+wait")

    def is_wait_sent(locks):
        initial_wait_count = get_call_count(primary, "wait")
        locks.acquire("a").release()
        return get_call_count(primary, "wait") > initial_wait_count

    wait_until(lambda: all(map(is_wait_sent, services)), 5)
