"""The package's exceptions.

An invalid argument raises ValueError or TypeError, and the templates propagate redis-py's errors.
"""


class LockError(Exception):
    """A lock could not be acquired, or a lease was lost.

    Attributes:
        name: The lock's name, or None if the error does not concern a single lock.
    """

    name: str | None

    def __init__(self, *args: object, name: str | None = None) -> None:
        super().__init__(*args)
        self.name = name


class LockTimeout(LockError):
    """Another holder had the lock until the caller's `wait` expired."""


class LockLost(LockError):
    """A lease ended before it was released, so another holder may have run concurrently."""


class LockUnavailable(LockError):
    """Redis was unreachable, or its reply could not be accepted safely. The cause is chained.

    Attributes:
        reason: The message without the lock's name.
    """

    reason: str

    def __init__(self, *args: object, name: str | None = None, reason: str = "") -> None:
        super().__init__(*args, name=name)
        self.reason = reason


class ConfigError(Exception):
    """The configuration is invalid. It is not a LockError, so that retry loops do not catch it."""


class StaleFence(LockLost):
    """A fenced read or write was rejected, because a higher fence has already used the key."""
