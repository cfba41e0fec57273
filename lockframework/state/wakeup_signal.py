"""The signal that a suspended operation waits for."""

from collections.abc import Callable


class WakeupSignal:
    """Wakes one waiting thread or task. It is set once, and never cleared.

    Attributes:
        is_signaled: Whether `notify_waiter` has been called.
        granted_fence: The fence from a grant notification. If it is None while `is_signaled`
            is true, the waiter must repeat its acquire request to read the current state.
        wakeup_callback: Resumes the waiter. The waiter must set it before it reads
            `is_signaled`; otherwise a concurrent notification is lost.
    """

    __slots__ = ("granted_fence", "is_signaled", "wakeup_callback")

    def __init__(self) -> None:
        self.is_signaled = False
        self.granted_fence: int | None = None
        self.wakeup_callback: Callable[[], object] | None = None

    def notify_waiter(self, granted_fence: int | None = None) -> None:
        """Set the signal and resume the waiter. It is safe to call from any thread."""
        if granted_fence is not None and self.granted_fence is None:
            self.granted_fence = granted_fence
        self.is_signaled = True  # This is set after granted_fence, which the waiter reads next.
        if callback := self.wakeup_callback:
            callback()
