"""The decoded replies of the acquire, renew and heartbeat scripts."""

from dataclasses import dataclass
from enum import Enum


@dataclass(slots=True)
class Granted:
    """The acquisition holds the lock, for at least the requested ttl."""

    fence: int


@dataclass(slots=True)
class Busy:
    """Another holder has the lock, or earlier waiters are queued for it.

    Attributes:
        ticket: The server time in microseconds, which is the position of a new queue entry.
        holder: The token or id of the holder that expires first. It is empty for a foreign lock.
        holder_ttl_ms: That holder's remaining ttl, or -1 if it has no expiry.
    """

    ticket: int
    holder: bytes
    holder_ttl_ms: int


@dataclass(slots=True)
class IdBlocked:
    """The acquisition's id is blocked, because `force_release` revoked a grant to it."""


@dataclass(slots=True)
class LimitMismatch:
    """The lock is a semaphore whose holders passed another limit."""

    holders_limit: int


AcquireReply = Granted | Busy | IdBlocked | LimitMismatch


class RenewReply(Enum):
    """The result of a renewal. Each value is the script's reply."""

    RENEWED = 1
    NOT_OWNER = 0
    REVOKED = -1


@dataclass(slots=True)
class HeartbeatReply:
    """The state of a lock after a heartbeat for some of its queue entries.

    Attributes:
        holder: As in `Busy`.
        holder_ttl_ms: As in `Busy`.
        dequeued_indexes: The zero-based indexes of the entries that were granted or dropped.
    """

    holder: bytes
    holder_ttl_ms: int
    dequeued_indexes: set[int]
