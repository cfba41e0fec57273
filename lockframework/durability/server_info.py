"""The fields of an INFO reply that the acceptance rule and `doctor` use."""

import re
from typing import NamedTuple

_SERVER_FIELD_PATTERN = re.compile(
    r"\n(redis_version|valkey_version|redis_mode|server_mode|run_id|uptime_in_seconds|maxmemory"
    r"|maxmemory_policy|loading|aof_enabled|aof_last_write_status|rdb_last_bgsave_status|role"
    r"|master_host|master_port|master_replid2|total_net_repl_input_bytes):(\S*)"
)
_REPLICATION_FIELD_PATTERN = re.compile(
    rb"\n(connected_slaves|repl_backlog_active|sync_full|sync_partial_ok):(\d+)"
)
# The lag is a difference of two clocks, and is -1 for a moment at the start of each second.
_REPLICA_PATTERN = re.compile(rb",state=(\w+)(?:,offset=(\d+),lag=(-?\d+))?")
# Redis reports these states while a replica receives its first sync.
_SYNCING_STATES = b"wait_bgsave", b"send_bulk", b"send_bulk_and_stream", b"bg_transfer"


class ReplicaInfo(NamedTuple):
    """One online replica, as its primary reports it."""

    offset: int  # It is 0 until the replica acknowledges its first write.
    lag: int  # Whole seconds since its last acknowledgement.


_UNKNOWN_REPLICA = ReplicaInfo(offset=1, lag=0)


class ReplicationInfo(NamedTuple):
    """The fields about a primary's replicas, which are also read after each replicated write."""

    online_replicas: tuple[ReplicaInfo, ...]
    has_backlog: bool  # The replication backlog exists from the first replica onwards.
    # Every replica connection starts with a sync, so this also counts a replica that connected
    # and disconnected between two INFO replies.
    disconnect_count: int


class ServerInfo(NamedTuple):
    """An immutable INFO reply. A field that the reply omits is empty, zero or false."""

    redis_version: str
    valkey_version: str
    mode: str  # "standalone", "cluster" or "sentinel".
    run_id: str  # It changes at each restart. A service that shows only zeros has none.
    uptime: int  # Whole seconds.
    maxmemory: int | None  # Bytes, 0 for no limit, or None if the service hides it.
    maxmemory_policy: str
    is_loading: bool
    is_aof_enabled: bool
    has_disk_write_error: bool
    is_replica: bool
    # It changes at each promotion. Redis 7 also sets it when a primary starts from its RDB file.
    promotion_id: str
    has_replicated: bool  # Whether the process has ever received data from a primary.
    primary_host: str  # Only a replica reports its primary.
    primary_port: str
    replication: ReplicationInfo

    @property
    def can_evict(self) -> bool:
        """Whether the server may delete keys at its memory limit, as far as INFO shows."""
        return self.maxmemory != 0 and self.maxmemory_policy != "noeviction"


def parse_server_info(reply: bytes) -> ServerInfo:
    """Parse a full INFO reply."""
    text = reply.decode(errors="replace")
    fields: dict[str, str] = dict(_SERVER_FIELD_PATTERN.findall(text))
    disk_statuses = fields.get("aof_last_write_status"), fields.get("rdb_last_bgsave_status")
    return ServerInfo(
        redis_version=fields.get("redis_version", ""),
        valkey_version=fields.get("valkey_version", ""),
        mode=fields.get("redis_mode") or fields.get("server_mode", ""),
        run_id=run_id if (run_id := fields.get("run_id", "")).strip("0") else "",
        uptime=int(fields.get("uptime_in_seconds", 0)),
        maxmemory=int(fields["maxmemory"]) if "maxmemory" in fields else None,
        maxmemory_policy=fields.get("maxmemory_policy", ""),
        is_loading=fields.get("loading") == "1",
        is_aof_enabled=fields.get("aof_enabled") == "1",
        has_disk_write_error="err" in disk_statuses,
        is_replica=fields.get("role") == "slave",
        promotion_id=fields.get("master_replid2", "").strip("0"),
        has_replicated=fields.get("total_net_repl_input_bytes") != "0",
        primary_host=fields.get("master_host", ""),
        primary_port=fields.get("master_port", ""),
        replication=parse_replication_info(reply),
    )


def parse_replication_info(reply: bytes) -> ReplicationInfo:
    """Parse an INFO reply that includes the sections `replication` and `stats`."""
    fields: dict[bytes, bytes] = dict(_REPLICATION_FIELD_PATTERN.findall(reply))
    sync_count = int(fields.get(b"sync_full", 0)) + int(fields.get(b"sync_partial_ok", 0))
    connected_count = int(fields.get(b"connected_slaves", 0))
    lines = _REPLICA_PATTERN.findall(reply)
    # A replica with a missing line, or one of another shape, must acknowledge every write.
    replicas = [_UNKNOWN_REPLICA] * (connected_count - len(lines))
    for state, offset, lag in lines:
        if state not in _SYNCING_STATES:
            replicas.append(ReplicaInfo(int(offset), int(lag)) if offset else _UNKNOWN_REPLICA)
    return ReplicationInfo(
        tuple(replicas),
        fields.get(b"repl_backlog_active") == b"1",
        sync_count - connected_count,
    )
