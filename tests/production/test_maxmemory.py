"""Servers that have a memory limit or an eviction policy, or that deny INFO."""

import pytest
import redis

from lockframework import ConfigError, LockUnavailable
from tests.production.lock_helpers import assert_hand_off_works, enqueue_waiter
from tests.support import wait_until


def set_maxmemory(server, max_memory, policy="noeviction"):
    server.admin.config_set("maxmemory-policy", policy)
    server.admin.config_set("maxmemory", max_memory)


def exhaust_memory(server):
    set_maxmemory(server, 1)
    with pytest.raises(redis.OutOfMemoryError):
        server.admin.set("more", "")


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-random"])
def test_allkeys_policy_raises_config_error_on_first_acquire(
    create_service, server, prefix, policy
):
    set_maxmemory(server, "100mb", policy)
    with pytest.raises(ConfigError, match=f"{policy}.*noeviction.*lock.allow-eviction: true"):
        create_service(server.redis).acquire("a")
    wait_until(lambda: not server.admin.exists(prefix + "a"))


def test_allow_eviction_or_noeviction_policy_resolves_config_error(create_service, server):
    set_maxmemory(server, "100mb", "allkeys-lru")
    assert_hand_off_works(create_service(server.redis, allow_eviction=True))

    locks = create_service(server.redis)
    with pytest.raises(ConfigError):
        locks.acquire("a")
    set_maxmemory(server, "100mb")
    wait_until(locks.health)
    assert_hand_off_works(locks)


def test_eviction_policy_without_maxmemory_is_accepted(create_service, server):
    set_maxmemory(server, 0, "allkeys-lru")
    assert_hand_off_works(create_service(server.redis))


@pytest.mark.parametrize("lock_options", [{}, {"shared": True}, {"limit": 2}], ids=str)
def test_renew_and_release_work_when_server_is_out_of_memory(
    create_service, server, prefix, lock_options
):
    locks = create_service(server.redis)
    lease = locks.acquire("a", **lock_options)
    exhaust_memory(server)
    with pytest.raises(LockUnavailable, match="OOM"):
        locks.try_acquire("b")
    lease.renew(600)
    assert server.admin.pttl(prefix + "a") > 500_000
    lease.release()
    assert not server.admin.exists(prefix + "a")


def test_waiter_acquires_after_out_of_memory_condition_ends(create_service, server):
    locks = create_service(server.redis)
    lease = locks.acquire("a")
    waiter = enqueue_waiter(locks, "a")
    exhaust_memory(server)
    lease.release()
    set_maxmemory(server, 0)
    assert waiter.result(10).fence > lease.fence


def test_denied_info_logs_one_warning_that_lists_skipped_checks(
    create_service, server, find_log_messages
):
    server.admin.execute_command("ACL SETUSER app on >pw ~* &* +@all -@dangerous")
    locks = create_service(server.redis | {"username": "app", "password": "pw"})
    assert_hand_off_works(locks)
    server.admin.client_kill_filter(user="app")
    assert_hand_off_works(locks)
    (warning,) = find_log_messages("INFO")
    assert all(word in warning for word in ("eviction", "replicas", "allkeys"))
