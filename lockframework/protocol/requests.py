"""One request class per Lua script: its arguments, its decoder and the checks that it needs.

Every script is safe to repeat, so a request is sent again after an attempt fails.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from lockframework.protocol import scripts
from lockframework.protocol.keys import LockKeys
from lockframework.protocol.lock_info import LockInfo, decode_lock_info
from lockframework.protocol.replies import (
    AcquireReply,
    Busy,
    Granted,
    HeartbeatReply,
    IdBlocked,
    LimitMismatch,
    RenewReply,
)
from lockframework.util import timing
from lockframework.util.clock import get_time
from lockframework.util.durations import encode_milliseconds

ReplyT = TypeVar("ReplyT")

PROBE_MESSAGE = b"probe"

_RENEW_REPLIES = {reply.value: reply for reply in RenewReply}  # Calling an enum class is slow.


class ScriptRequest(Generic[ReplyT]):
    """One invocation of a script, over all of its attempts.

    Attributes:
        script: The script to run.
        needs_replica_acks: Whether the script can grant or extend a lease. WAIT follows such a
            request if the server has replicas.
        needs_max_fence: Whether the highest fence that the client has seen precedes `arguments`.
        keys: The lock's keys.
        arguments: The script's ARGV.
        timeout: The timeout of the next attempt, in seconds.
        sent_at: A time no later than the sending of the latest attempt.
        has_unknown_outcome: Whether a failed attempt may have executed, or may still execute.
        data_lost_at: When the server that last replied lost its leases, if it has.
        max_expected_ttl: How long after such a loss the request is rejected, in seconds.
    """

    __slots__ = (
        "arguments",
        "data_lost_at",
        "has_unknown_outcome",
        "keys",
        "max_expected_ttl",
        "sent_at",
        "timeout",
    )

    script: ClassVar[scripts.Script]
    needs_replica_acks: ClassVar[bool] = False
    needs_max_fence: ClassVar[bool] = False

    def __init__(self, keys: LockKeys, arguments: tuple[bytes, ...], timeout: float) -> None:
        self.keys = keys
        self.arguments = arguments
        self.timeout = timeout
        self.sent_at = get_time()
        self.has_unknown_outcome = False
        self.data_lost_at = 0.0
        self.max_expected_ttl = 0.0

    def decode_reply(self, raw_reply: Any) -> ReplyT:
        """Convert the script's reply from RESP values to its type."""
        raise NotImplementedError

    def is_lease_written(self, reply: ReplyT) -> bool:
        """Return whether `reply` reports a grant or renewal, which must survive a failover."""
        return False

    def is_not_owner(self, reply: ReplyT) -> bool:
        """Return whether `reply` denies a lease, which only the current primary can do."""
        return False


def encode_queue_entry(acquisition_id: bytes, ttl_ms: bytes, mode: bytes, channel: bytes) -> bytes:
    """Return a waiter's member of the queue. `channel` is empty for a waiter that polls."""
    return b" ".join((acquisition_id, ttl_ms, mode, channel))


class AcquireRequest(ScriptRequest[AcquireReply]):
    """Runs `lua/acquire.lua`: acquires the lock, or joins the queue if `queue_entry` is given.

    A `ticket` of 0 joins the end of the queue; one from an earlier reply restores that position.

    Attributes:
        max_expected_ttl: The longest ttl that any client is expected to use for this lock. After
            a restart, a lease that Redis has lost may be in use for that long.
    """

    __slots__ = ()

    script = scripts.ACQUIRE_SCRIPT
    needs_max_fence = True
    needs_replica_acks = True

    def __init__(
        self,
        keys: LockKeys,
        timeout: float,
        acquisition_id: bytes,
        ttl_ms: bytes,
        mode: bytes,
        max_expected_ttl: float,
        queue_entry: bytes = b"",
        ticket: int = 0,
    ) -> None:
        arguments: tuple[bytes, ...] = acquisition_id, ttl_ms, mode
        if queue_entry:
            arguments += queue_entry, b"%d" % ticket
        ScriptRequest.__init__(self, keys, arguments, timeout)
        self.max_expected_ttl = max_expected_ttl

    def decode_reply(self, raw_reply: Any) -> AcquireReply:
        """Decode a list as `Busy`, and an integer according to its sign."""
        if type(raw_reply) is not int:
            return Busy(*raw_reply)
        if raw_reply > 0:
            return Granted(raw_reply)
        return LimitMismatch(-raw_reply) if raw_reply else IdBlocked()

    def is_lease_written(self, reply: AcquireReply) -> bool:
        """Return whether the lock was granted."""
        return type(reply) is Granted


class RenewRequest(ScriptRequest[RenewReply]):
    """Runs `lua/renew.lua`: makes a lease last at least `ttl` seconds from now."""

    __slots__ = ("ttl",)

    script = scripts.RENEW_SCRIPT
    needs_replica_acks = True

    def __init__(self, keys: LockKeys, timeout: float, acquisition_id: bytes, ttl: float) -> None:
        ScriptRequest.__init__(self, keys, (acquisition_id, encode_milliseconds(ttl)), timeout)
        self.ttl = ttl

    def decode_reply(self, raw_reply: Any) -> RenewReply:
        """Decode the integer reply."""
        return _RENEW_REPLIES[raw_reply]

    def is_lease_written(self, reply: RenewReply) -> bool:
        """Return whether the lease was renewed."""
        return reply is RenewReply.RENEWED

    def is_not_owner(self, reply: RenewReply) -> bool:
        """Return whether the server has no lease for the id."""
        return reply is RenewReply.NOT_OWNER


class ReleaseRequest(ScriptRequest[bool]):
    """Runs `lua/release.lua`: releases a lease or cancels a wait, then grants to the next waiters.

    `queue_entry` is removed from the queue. `block_id` makes Redis reject the id's later acquire
    and renew requests, which may still be in transit. `min_hold` keeps the lock taken for that
    many seconds more.
    """

    __slots__ = ()

    script = scripts.RELEASE_SCRIPT

    def __init__(
        self,
        keys: LockKeys,
        timeout: float,
        acquisition_id: bytes,
        block_id: bool = False,
        min_hold: float = 0.0,
        queue_entry: bytes | None = None,
    ) -> None:
        arguments: tuple[bytes, ...] = (acquisition_id,)  # This form selects the fast path.
        if queue_entry is not None or block_id or min_hold:
            block_ms = encode_milliseconds(timing.MAX_REQUEST_DELAY) if block_id else b""
            min_hold_ms = encode_milliseconds(min_hold) if min_hold else b""
            arguments += queue_entry or b"", block_ms, min_hold_ms
        ScriptRequest.__init__(self, keys, arguments, timeout)

    def decode_reply(self, raw_reply: Any) -> bool:
        """Return whether the id was a holder."""
        return bool(raw_reply)

    def is_not_owner(self, reply: bool) -> bool:
        """Return whether the server had no lease for the id."""
        return not reply


class HeartbeatRequest(ScriptRequest[HeartbeatReply]):
    """Runs `lua/heartbeat.lua`: keeps `queue_entries` alive, and grants a lock that became free."""

    __slots__ = ()

    script = scripts.HEARTBEAT_SCRIPT

    def __init__(self, keys: LockKeys, timeout: float, queue_entries: Sequence[bytes]) -> None:
        ScriptRequest.__init__(self, keys, tuple(queue_entries), timeout)

    def decode_reply(self, raw_reply: Any) -> HeartbeatReply:
        """Decode the list reply, whose indexes are one-based."""
        holder, holder_ttl_ms, *lua_indexes = raw_reply
        return HeartbeatReply(holder, holder_ttl_ms, {index - 1 for index in lua_indexes})


class ProbeRequest(ScriptRequest[int | None]):
    """Runs `lua/probe.lua`: publishes PROBE_MESSAGE on `channel`, and counts its subscribers."""

    __slots__ = ()

    script = scripts.PROBE_SCRIPT

    def __init__(self, keys: LockKeys, timeout: float, channel: bytes) -> None:
        ScriptRequest.__init__(self, keys, (channel, PROBE_MESSAGE), timeout)

    def decode_reply(self, raw_reply: Any) -> int | None:
        """Return the number of subscribers, or None if publishing is denied."""
        return None if raw_reply < 0 else int(raw_reply)


class InspectRequest(ScriptRequest[LockInfo]):
    """Runs `lua/inspect.lua`: lists the holders and waiters."""

    __slots__ = ()

    script = scripts.INSPECT_SCRIPT

    def __init__(self, keys: LockKeys, timeout: float) -> None:
        ScriptRequest.__init__(self, keys, (), timeout)

    def decode_reply(self, raw_reply: Any) -> LockInfo:
        """Decode the list reply."""
        return decode_lock_info(self.keys.name, raw_reply)


class RevokeRequest(ScriptRequest[int]):
    """Runs `lua/revoke.lua`: blocks the renewals of the leases in `handles`, or deletes them."""

    __slots__ = ()

    script = scripts.REVOKE_SCRIPT

    def __init__(
        self, keys: LockKeys, timeout: float, handles: Sequence[bytes], delete_now: bool
    ) -> None:
        ScriptRequest.__init__(self, keys, (b"now" if delete_now else b"", *handles), timeout)

    def decode_reply(self, raw_reply: Any) -> int:
        """Return the number of revoked leases."""
        return int(raw_reply)
