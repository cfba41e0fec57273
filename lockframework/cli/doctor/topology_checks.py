"""Checks that a server is of the kind that the settings describe."""

from collections.abc import Iterator

from redis import Redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.exceptions import ClusterCrossSlotError, ResponseError

from lockframework import Settings
from lockframework.cli.doctor.check_result import CheckResult
from lockframework.durability.server_info import ServerInfo
from lockframework.protocol.keys import KeyLayout


def is_sharded_endpoint(client: Redis, settings: Settings) -> bool:
    """Return whether a server that is not configured as a Cluster rejects keys in several slots."""
    if settings.redis.cluster:
        return False
    keys = KeyLayout(settings.lock.prefix, False).get_lock_keys("doctor").script_keys
    try:
        client.exists(*keys)
    except ResponseError as error:
        return isinstance(error, ClusterCrossSlotError) or "CROSSSLOT" in str(error)
    return False


def check_topology(
    client: Redis, info: ServerInfo | None, settings: Settings, is_sharded: bool
) -> Iterator[CheckResult]:
    """Yield a result if a single server is a sentinel, a Cluster node or a sharded endpoint."""
    mode = info.mode if info else ""
    is_mismatched = mode in ("cluster", "sentinel") and not getattr(settings.redis, mode)
    if is_mismatched and not _is_owner_of_all_slots(client):
        detail = f"this server runs in {mode} mode, but is configured as a single server"
        yield CheckResult("topology", "problem", detail, f"List it in redis.{mode}.nodes.")
    elif is_sharded:
        yield CheckResult("topology", "ok", "a sharded endpoint, so internal keys have slot tags")


def _is_owner_of_all_slots(client: Redis) -> bool:
    """Return whether one primary serves every slot, so that no key is redirected."""
    try:
        slot_ranges = client.execute_command("CLUSTER", "SLOTS")
    except ResponseError:
        return False
    owners = {tuple(owner[:2]) for _, _, owner, *_ in slot_ranges}
    slot_count = sum(last_slot - first_slot + 1 for first_slot, last_slot, *_ in slot_ranges)
    return len(owners) == 1 and slot_count == REDIS_CLUSTER_HASH_SLOTS
