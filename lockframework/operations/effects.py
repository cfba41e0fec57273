"""The effects that an operation yields to its driver.

An operation is a generator with no I/O of its own, so threads and asyncio share it. A driver in
`engine/` performs each effect that it yields, and then sends back the result or throws in the
exception. A `ScriptRequest` is an effect too; its result is the decoded reply or an AttemptError.

A lock operation yields nothing after a cancellation or KeyboardInterrupt. It schedules its
clean-up in the background instead, so that the exception reaches the caller at once.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from lockframework.protocol.keys import LockKeys
from lockframework.protocol.requests import ScriptRequest
from lockframework.state.acquisition import Acquisition
from lockframework.state.wakeup_signal import WakeupSignal


@dataclass(slots=True)
class Subscribe:
    """Subscribe to the grants of the lock with these `keys`. The result is a `Subscription`."""

    keys: LockKeys
    timeout: float


@dataclass(slots=True)
class WaitForGrant:
    """Wait until `deadline`, or until the signal of the queued `acquisition` is set."""

    acquisition: Acquisition
    deadline: float


@dataclass(slots=True)
class WaitForSignal:
    """Wait until `deadline`, or until `signal` is set."""

    deadline: float
    signal: WakeupSignal


def sleep_until(deadline: float) -> WaitForSignal:
    """Return the effect that waits until `deadline`, on a signal that nothing sets."""
    return WaitForSignal(deadline, WakeupSignal())


class CallFunction:
    """Call `function(*args)`. The asyncio driver also awaits the result, if it is awaitable."""

    __slots__ = ("args", "function")

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self.function = function
        self.args = args


T = TypeVar("T")
Effect = ScriptRequest[Any] | Subscribe | WaitForGrant | WaitForSignal | CallFunction
Operation = Generator[Effect, Any, T]
