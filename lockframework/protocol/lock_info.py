"""The decoded reply of the inspect script, which `LockService.inspect` returns."""

from dataclasses import dataclass, field
from typing import Any

from lockframework.protocol.modes import get_lock_kind
from lockframework.protocol.tokens import parse_token


@dataclass(frozen=True, slots=True)
class Holder:
    """One holder of a lock. For another library's lock, only `time_left` is known.

    Attributes:
        host: The host name of the holding process.
        pid: The id of the holding process.
        fence: The lease's fence.
        age: Seconds since the grant.
        time_left: Seconds until the lease expires, or None if the key has no expiry.
        handle: Identifies this lease to `force_release`. It does not reveal the token.
    """

    host: str | None
    pid: int | None
    fence: int | None
    age: float | None
    time_left: float | None
    handle: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Waiter:
    """One entry in the queue of a lock.

    Attributes:
        host: The host name of the waiting process.
        pid: The id of the waiting process.
        kind: "exclusive", "read" or "semaphore".
        waited: Seconds since the waiter joined the queue.
    """

    host: str
    pid: int
    kind: str
    waited: float


@dataclass(frozen=True, slots=True)
class LockInfo:
    """The holders and waiters of a lock at one moment.

    Attributes:
        name: The lock's name.
        kind: "free", "exclusive", "read", "semaphore", or "foreign" for another library's lock.
        limit: The number of permits of a semaphore, and None for every other kind.
        holders: The holders, oldest first.
        queue: The waiters, in the order in which they will be granted the lock.
    """

    name: str
    kind: str
    limit: int | None
    holders: tuple[Holder, ...]
    queue: tuple[Waiter, ...]


def decode_lock_info(name: str, reply: list[Any]) -> LockInfo:
    """Decode the reply of `inspect.lua` for the lock `name`."""
    server_time_us, mode, holder_rows, queue = reply
    holders = [_decode_holder(server_time_us, *row) for row in holder_rows]
    holders.sort(key=lambda holder: holder.fence or 0)
    waiters = []
    for entry, ticket in zip(map(bytes.split, queue[::2]), queue[1::2], strict=True):
        if token := parse_token(entry[0]):
            waited = max(server_time_us - float(ticket), 0) / 1e6
            waiters.append(Waiter(token.host, token.pid, get_lock_kind(entry[2]), waited))
    kind = "free"
    if holders:
        kind = get_lock_kind(mode) if holders[0].fence else "foreign"
    limit = int(mode) if kind == "semaphore" else None
    return LockInfo(name, kind, limit, tuple(holders), tuple(waiters))


def _decode_holder(server_time_us: int, raw_token: bytes, ttl_ms: int, handle: bytes) -> Holder:
    time_left = None if ttl_ms < 0 else ttl_ms / 1000
    if not (token := parse_token(raw_token)) or not token.fence:
        return Holder(None, None, None, None, time_left, handle)
    age = max(server_time_us - token.fence, 0) / 1e6
    return Holder(token.host, token.pid, token.fence, age, time_left, handle)
