"""Checks the ACL permissions of the configured user by running commands on unused names."""

import secrets
from collections.abc import Iterator
from contextlib import suppress

from redis import Redis
from redis.exceptions import AskError, ResponseError

from lockframework import ConfigError, LockContainer, LockError, Settings
from lockframework.cli.doctor.check_result import CheckResult
from lockframework.protocol.keys import KeyLayout

_REQUIRED_ACL_RULES = (
    "+eval +evalsha +time +get +set +del +exists +type +pttl +pexpire +pexpireat +zadd +zrem "
    "+zcard +zscore +zrange +zrangebyscore +zremrangebyscore"
)


def check_required_permissions(container: LockContainer) -> CheckResult:
    """Acquire, wait for, renew and release a trial lock with a random name."""
    locks, name = container.locks(), f"doctor-{secrets.token_hex(8)}"
    # Connect first, because the timeout of the health check is under a second.
    with suppress(LockError):
        locks.inspect(name)
    try:
        if not (problem := locks.health().problem):
            # A full semaphore with a waiter runs the commands that an uncontended lock skips.
            with locks.acquire(name, wait=0, ttl=5, limit=1) as lease:
                locks.try_acquire(name, wait=0.2, limit=1)
                lease.renew()
            if locks.inspect(name).holders:
                problem = "a lock could be acquired, but not released"
    except (LockError, ConfigError) as error:
        problem = str(error)
    if not problem:
        return CheckResult("permissions", "ok", "acquired, queued for, renewed and released a lock")
    prefix = container.settings().lock.prefix
    fix = f"Redis must accept writes, and the user needs ~{prefix}* {_REQUIRED_ACL_RULES}"
    return CheckResult("permissions", "problem", problem, fix)


def check_optional_permissions(
    client: Redis, settings: Settings, is_sharded: bool
) -> Iterator[CheckResult]:
    """Yield a warning for each of pub/sub, WAIT and SCAN that the user may not run."""
    prefix, has_slot_tags = settings.lock.prefix, is_sharded or bool(settings.redis.cluster)
    channel = KeyLayout(prefix, has_slot_tags).get_lock_keys("doctor").internal_prefix + b"c:doctor"
    if has_slot_tags:
        publish, subscribe, numsub = "spublish", "ssubscribe", "shardnumsub"
    else:
        publish, subscribe, numsub = "publish", "subscribe", "numsub"
    pubsub_commands = [(publish, channel, ""), ("PUBSUB", numsub, channel), (subscribe, channel)]
    if any(_is_command_denied(client, *command) for command in pubsub_commands):
        fix = f"Grant &{prefix}* +{subscribe} +{publish} +pubsub|{numsub}."
        yield CheckResult("permissions", "warning", "pub/sub is denied, so waiters are slower", fix)
    if settings.lock.replicas != 0 and _is_command_denied(client, "WAIT", 0, 1):
        detail = "WAIT is denied, so no replica confirms a grant, and a failover can end a lease"
        yield CheckResult("permissions", "warning", detail, "Grant +wait if the service offers it.")
    if _is_command_denied(client, "SCAN", 0, "COUNT", 1):
        detail = "SCAN is denied, so the list and top commands fail"
        yield CheckResult("permissions", "warning", detail, "Grant +scan.")


def _is_command_denied(client: Redis, *command: object) -> bool:
    connection = client.connection_pool.get_connection()
    try:
        connection.send_command(*command)
        connection.read_response(push_request=True)
    except ResponseError as error:
        return not isinstance(error, AskError)  # Redis checks permissions before it redirects.
    finally:
        connection.disconnect()  # The command may have put the connection in subscriber mode.
        client.connection_pool.release(connection)
    return False
