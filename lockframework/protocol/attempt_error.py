"""The result of an attempt to run a script that produced no usable reply."""


class AttemptError(Exception):
    """One failed attempt. `operations/retry.py` decides whether another follows.

    Attributes:
        may_have_executed: The script may have run, or may still run, so the outcome is unknown.
        is_transient: The next attempt is likely to succeed, so it is made even past the deadline.
        is_fatal: No further attempt can succeed.
        recovery_ends_at: The end of a recovery period, which even a call with `wait=0` waits for.
    """

    def __init__(
        self,
        reason: str | BaseException,
        *,
        may_have_executed: bool = True,
        is_transient: bool = False,
        is_fatal: bool = False,
        recovery_ends_at: float | None = None,
    ) -> None:
        super().__init__(str(reason))
        self.__cause__ = reason if isinstance(reason, Exception) else None
        self.may_have_executed = may_have_executed
        self.is_transient = is_transient
        self.is_fatal = is_fatal
        self.recovery_ends_at = recovery_ends_at
