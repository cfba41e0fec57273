"""The minimal ACL rules for locking, and the feature that each additional rule enables."""

import secrets

import pytest
from redis import Redis

from lockframework import LockUnavailable
from tests.production.lock_helpers import assert_hand_off_works, enqueue_waiter
from tests.support import Cluster, Sentinel
from tests.support.threads import run_in_thread

LOCK_RULES = (
    "+eval +evalsha +time +get +set +del +exists +type +pttl +pexpire +pexpireat +zadd +zrem "
    "+zcard +zscore +zrange +zrangebyscore +zremrangebyscore"
)
DURABILITY_RULES = "+info +wait"
PUBSUB_RULES = "+subscribe +publish +pubsub|numsub"
CLUSTER_DISCOVERY_RULES = "+cluster|slots"
SHARDED_PUBSUB_RULES = "+ssubscribe +spublish +pubsub|shardnumsub"
SENTINEL_ACL_RULES = "+sentinel|masters +sentinel|master +sentinel|slaves +sentinel|sentinels"


@pytest.fixture
def create_acl_user(topology, prefix):
    """Return a function that creates a user with only `rules` and returns its Redis settings."""
    username, redis = secrets.token_hex(4), topology.redis
    credentials = {"username": username, "password": "pw"}

    def set_user_rules(servers, rules):
        for server in servers:
            server.admin.execute_command(
                f"ACL SETUSER {username} reset resetchannels on >pw {rules}"
            )
            server.admin.acl_log_reset()

    def create_user(rules):
        if isinstance(topology, Sentinel):
            set_user_rules(topology.sentinels, SENTINEL_ACL_RULES)
            redis["sentinel"] |= credentials
        discovery_rules = CLUSTER_DISCOVERY_RULES if isinstance(topology, Cluster) else ""
        set_user_rules(topology.servers, f"~{prefix}* {rules} {discovery_rules}")
        return redis | credentials

    return create_user


def get_denied_commands(topology):
    servers = topology.servers + getattr(topology, "sentinels", [])
    commands = {entry["object"] for server in servers for entry in server.admin.acl_log()}
    # redis-py sends CLIENT SETINFO in its handshake and ignores a failure.
    return commands - {"client", "client|setinfo"}


def exercise_all_operations(locks, admin, prefix):
    assert_hand_off_works(locks)
    readers = [locks.acquire("a", shared=True) for _ in range(2)]
    writer = enqueue_waiter(locks, "a")
    for reader in readers:
        reader.renew()
        reader.release()
    writer.result(10).release()

    permit = locks.acquire("b", limit=1)
    waiter = enqueue_waiter(locks, "b", limit=1)
    assert locks.force_release("b", now=True)
    assert waiter.result(10).fence > permit.fence
    assert locks.force_release("b")

    admin.hset(prefix + "c", "foreign", 1)
    admin.pexpire(prefix + "c", 200)
    locks.acquire("c", wait=10).release()
    assert locks.health()


def test_full_acl_denies_no_command(create_service, topology, create_acl_user, prefix):
    pubsub_rules = SHARDED_PUBSUB_RULES if isinstance(topology, Cluster) else PUBSUB_RULES
    locks = create_service(
        create_acl_user(f"{LOCK_RULES} {DURABILITY_RULES} &{prefix}* {pubsub_rules}")
    )
    exercise_all_operations(locks, topology.create_client(), prefix)
    assert not get_denied_commands(topology)


def test_locks_work_without_pubsub_info_or_wait_permissions(
    create_service, topology, create_acl_user, prefix
):
    exercise_all_operations(
        create_service(create_acl_user(LOCK_RULES)), topology.create_client(), prefix
    )
    assert "info" in get_denied_commands(topology)
    assert get_denied_commands(topology) <= {"info", "wait", "subscribe", "ssubscribe"}


def test_hand_off_works_when_holder_cannot_publish(create_service, topology, create_acl_user):
    lease = create_service(create_acl_user(f"{LOCK_RULES} {DURABILITY_RULES}")).acquire("a")
    waiter = enqueue_waiter(create_service(topology.redis), "a")
    lease.release()
    assert waiter.result(10).fence > lease.fence


@pytest.mark.parametrize("topology", ["standalone"], indirect=True)
def test_extra_rules_allow_database_client_name_and_redisson_lock(
    create_service, topology, create_acl_user, prefix
):
    redis = create_acl_user(f"{LOCK_RULES} {DURABILITY_RULES} +select +client|setname +hkeys")
    locks = create_service(redis | {"database": 1, "client_name": "shop"})
    with Redis(**topology.redis, db=1) as admin:
        admin.hset(prefix + "a", "first", 1)
        first_holders = locks.inspect("a").holders
        admin.pipeline().delete(prefix + "a").hset(prefix + "a", "second", 1).execute()
    assert not locks.force_release("a", now=True, holders=first_holders)
    assert locks.force_release("a", now=True)
    assert not get_denied_commands(topology)


def test_sentinel_acl_that_denies_discovery_fails_immediately(create_service, sentinel):
    redis = sentinel.redis
    redis["sentinel"] |= {"username": "nobody", "password": "pw"}
    for server in sentinel.sentinels:
        server.admin.execute_command("ACL SETUSER nobody on >pw +sentinel|masters")
    attempt = run_in_thread(create_service(redis).acquire, "a")
    with pytest.raises(LockUnavailable, match="permissions"):
        attempt.result(10)
