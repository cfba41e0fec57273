"""The events that the container's `listeners` receive."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class LockEvent:
    """The base class of all events.

    Attributes:
        name: The lock's name.
        kind: "exclusive", "read" or "semaphore".
    """

    name: str
    kind: str


@dataclass(frozen=True, slots=True)
class Acquired(LockEvent):
    """A lease was granted.

    Attributes:
        fence: The lease's fence.
        waited: Seconds from the start of the acquire call to the grant.
    """

    fence: int
    waited: float


@dataclass(frozen=True, slots=True)
class TimedOut(LockEvent):
    """The lock was busy until `wait` expired. A `try_acquire` that returns None emits it too.

    Attributes:
        waited: Seconds from the start of the acquire call to the timeout.
    """

    waited: float


@dataclass(frozen=True, slots=True)
class Released(LockEvent):
    """A lease was released by its holder.

    Attributes:
        fence: The lease's fence.
        held: Seconds from the grant to the release.
    """

    fence: int
    held: float


@dataclass(frozen=True, slots=True)
class Lost(LockEvent):
    """A lease ended before its holder released it.

    Attributes:
        fence: The lease's fence.
        held: Seconds from the grant to the detection of the loss.
        reason: Why the lease was lost, as text.
    """

    fence: int
    held: float
    reason: str


Listener = Callable[[LockEvent], object]
