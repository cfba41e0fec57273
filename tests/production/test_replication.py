"""Replica acknowledgement of grants and renewals, with the WAIT command."""

import asyncio
import re
from contextlib import suppress

import pytest

from lockframework import LockUnavailable
from lockframework.durability import server_info, server_state
from lockframework.durability.server_info import parse_replication_info
from lockframework.transport import pipeline
from lockframework.transport.resp_socket import pack_command
from tests.production.lock_helpers import assert_hand_off_works, enqueue_waiter, get_call_count
from tests.support import Standalone, wait_until
from tests.support.server import Server
from tests.support.threads import run_in_thread

OPTIONS_BY_KIND = {"exclusive": {}, "read": {"shared": True}, "semaphore": {"limit": 2}}


def test_acquire_blocks_until_replica_acknowledges(create_service, replicated, prefix):
    replicated.replica.pause()
    attempt = run_in_thread(create_service(replicated.redis).acquire, "a")
    wait_until(
        lambda: (
            get_call_count(replicated.primary, "eval")
            + get_call_count(replicated.primary, "evalsha")
            > 2
        )
    )
    assert not attempt.done()

    replicated.replica.resume()
    token = attempt.result(10).token
    assert replicated.replica.admin.get(prefix + "a") == token.encode()


def test_unacknowledged_grant_is_cancelled(create_service, replicated):
    locks = create_service(replicated.redis)
    assert_hand_off_works(locks)
    replicated.replica.pause()
    attempts = [
        run_in_thread(locks.try_acquire, name, **options)
        for name, options in OPTIONS_BY_KIND.items()
    ]
    for attempt in attempts:
        with pytest.raises(LockUnavailable, match="0 of 1 replicas"):
            attempt.result(10)
    wait_until(lambda: {locks.inspect(name).kind for name in OPTIONS_BY_KIND} == {"free"})


@pytest.mark.parametrize("is_acknowledged", [True, False])
def test_hand_off_requires_replica_acknowledgement(
    create_service, replicated, prefix, is_acknowledged
):
    lease = create_service(replicated.redis).acquire("a")
    locks = create_service(replicated.redis, replicas=1)  # `auto` would soon stop waiting.
    waiter = enqueue_waiter(locks, "a", wait=60 if is_acknowledged else 1.5)
    replicated.replica.pause()
    lease.release()

    if is_acknowledged:
        initial_wait_count = get_call_count(replicated.primary, "wait")
        wait_until(lambda: get_call_count(replicated.primary, "wait") > initial_wait_count + 1)
        assert not waiter.done()
        replicated.replica.resume()
        token = waiter.result(10).token
        assert replicated.replica.admin.get(prefix + "a") == token.encode()
    else:
        assert isinstance(waiter.exception(10), LockUnavailable)
        wait_until(lambda: locks.inspect("a").kind == "free")


def test_unacknowledged_renewal_does_not_extend_local_expiry(create_service, replicated, prefix):
    lease = create_service(replicated.redis, replicas=1).acquire("a", ttl=2)
    replicated.replica.pause()
    with pytest.raises(LockUnavailable):
        lease.renew(60)
    wait_until(lambda: not lease.held)
    assert replicated.primary.admin.pttl(prefix + "a") > 30_000


def test_numeric_replicas_setting_requires_that_many_acks(create_service, replicated):
    assert_hand_off_works(create_service(replicated.redis, replicas=1))
    with pytest.raises(LockUnavailable, match="1 of 2 replicas"):
        create_service(replicated.redis, replicas=2).acquire("a", wait=0)


def test_numeric_replicas_setting_applies_to_server_without_replicas(create_service, standalone):
    with pytest.raises(LockUnavailable, match="0 of 1 replicas"):
        create_service(standalone.redis, replicas=1).acquire("a", wait=0)


@pytest.mark.parametrize(("replicas", "expected_holder_count"), [("auto", 1), (0, 2)])
def test_failover_allows_second_holder_only_when_replicas_is_zero(
    create_service, replicated, replicas, expected_holder_count, monkeypatch
):
    # Writing the padding can take so long that `auto` would stop waiting for the replica.
    monkeypatch.setattr("lockframework.util.timing.UNRESPONSIVE_REPLICA_LAG", 60)
    primary, replica = replicated.servers
    locks = create_service(primary.redis, replicas=replicas)
    assert_hand_off_works(locks)
    replica.pause()
    # This value fills the socket buffers, so later writes do not reach the replica.
    primary.admin.set("padding", bytes(32 << 20))
    leases = []
    with suppress(LockUnavailable):
        leases.append(locks.acquire("b", wait=0))
    primary.kill()
    replica.resume()
    replica.admin.replicaof("NO", "ONE")

    leases.append(create_service(replica.redis).acquire("b", wait=5))
    assert sum(lease.held for lease in leases) == expected_holder_count


def test_wait_command_is_not_sent_without_replicas(create_service, server):
    assert_hand_off_works(create_service(server.redis))
    assert get_call_count(server, "wait") == 0


def test_required_acks_adapt_when_replica_disconnects_and_reconnects(create_service, replicated):
    locks, (primary, replica) = create_service(replicated.redis), replicated.servers
    assert_hand_off_works(locks)
    replica.kill()
    assert_hand_off_works(locks)

    initial_wait_count = get_call_count(primary, "wait")
    replica.restart()
    wait_until(
        lambda: locks.acquire("a").release() or get_call_count(primary, "wait") > initial_wait_count
    )


@pytest.mark.parametrize(
    "info_requests",
    [pipeline.REPLICATION_INFO_COMMANDS, [pack_command((b"NONSENSE",))]],
    ids=["info succeeds", "info fails"],
)
@pytest.mark.usefixtures("idle_clients_stay_stale")
def test_newly_connected_replica_must_acknowledge(
    create_service, replicated, monkeypatch, info_requests
):
    monkeypatch.setattr("lockframework.util.timing.CHECK_VALIDITY", 600)
    locks, primary = create_service(replicated.redis), replicated.primary
    assert_hand_off_works(locks)
    with Server(password=replicated.password) as new_replica:
        new_replica.admin.replicaof("127.0.0.1", primary.port)
        wait_until(
            lambda: primary.get_replication_info().get("slave1", {}).get("state") == "online"
        )
        new_replica.pause()
        monkeypatch.setattr(pipeline, "REPLICATION_INFO_COMMANDS", info_requests)
        initial_wait_count = get_call_count(primary, "wait")
        locks.acquire("a", wait=10).release()
        # The client waits for one replica, then for two (which times out), then for one again.
        assert get_call_count(primary, "wait") - initial_wait_count >= 3


def test_replica_with_negative_lag_must_acknowledge(create_service, replicated, monkeypatch):
    """Redis reports a negative lag for only a few milliseconds, so the INFO reply is patched."""
    for module in server_info, server_state:
        monkeypatch.setattr(
            module,
            "parse_replication_info",
            lambda info: parse_replication_info(re.sub(rb"lag=\d+", b"lag=-1", info)),
        )
    replicated.replica.pause()
    with pytest.raises(LockUnavailable, match="0 of 1 replicas"):
        create_service(replicated.redis).try_acquire("a")


def test_reconnected_replica_must_acknowledge(create_container, replicated):
    primary, locks = replicated.primary, create_container(replicated.redis).locks()
    primary.admin.client_kill_filter(_type="replica")
    wait_until(lambda: primary.get_replication_info().get("slave0", {}).get("state") == "online")
    initial_wait_count = get_call_count(primary, "wait")
    for attempt in [run_in_thread(locks.acquire, str(index)) for index in range(8)]:
        attempt.result(10).release()
    assert get_call_count(primary, "wait") - initial_wait_count >= 8


def test_loading_replica_does_not_block_acquire_or_renew(create_services):
    with (
        Standalone("--rdbcompression", "no") as deployment,
        Server("--key-load-delay", "100000", password=deployment.password) as replica,
    ):
        primary = deployment.server
        primary.admin.mset({f"padding:{index}": bytes(100) for index in range(300)})
        replica.admin.replicaof("127.0.0.1", primary.port)
        wait_until(
            lambda: primary.get_replication_info().get("slave0", {}).get("state") == "online"
        )
        for locks in create_services(primary.redis):
            lease = locks.acquire("a", wait=10)
            lease.renew()
            lease.release()
        assert primary.get_replication_info()["slave0"]["offset"] == 0
        replica.kill()


def test_acquire_on_writable_replica_is_rejected(create_service, replicated):
    replicated.replica.admin.config_set("replica-read-only", "no")
    with pytest.raises(LockUnavailable, match="is a replica"):
        create_service(replicated.replica.redis).acquire("a", wait=0)


def test_pipelined_writes_share_one_wait_command(create_container, replicated):
    locks, primary = create_container(replicated.redis, ttl="3s").async_locks(), replicated.primary

    async def acquire_many():
        await (await locks.acquire("first")).release()
        initial_wait_count = get_call_count(primary, "wait")
        leases = await asyncio.gather(*(locks.acquire(str(index)) for index in range(200)))
        return leases, initial_wait_count

    leases, initial_wait_count = asyncio.run(acquire_many())
    wait_until(lambda: get_call_count(primary, "pexpire") >= 200)  # Every lease has been renewed.
    assert 2 <= get_call_count(primary, "wait") - initial_wait_count < 20
    assert all(lease.held for lease in leases)


def test_denied_wait_warns_by_default_and_fails_with_numeric_replicas(
    create_service, replicated, find_log_messages
):
    replicated.primary.admin.execute_command("ACL SETUSER app on >pw ~* &* +@all -wait")
    redis = replicated.redis | {"username": "app", "password": "pw"}
    assert_hand_off_works(create_service(redis))
    assert len(find_log_messages("refuses WAIT")) == 1
    with pytest.raises(LockUnavailable, match="refused WAIT"):
        create_service(redis, replicas=1).acquire("a", wait=0)
