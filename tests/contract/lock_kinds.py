"""The lock kinds under test, each defined as two mutually exclusive acquire modes."""

import uuid
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class AcquireMode:
    """The service method and options with which a client acquires a lock.

    Attributes:
        shared: Whether the client acquires a read lock.
        limit: The permit count of a semaphore, or None for any other lock.
        uses_lock_all: Whether the client calls `lock_all`, with an additional uncontended name
            that sorts before the default lock name.
    """

    shared: bool = False
    limit: int | None = None
    uses_lock_all: bool = False

    @property
    def kind_name(self):
        """The `kind` that `inspect` reports for this mode."""
        return "read" if self.shared else "semaphore" if self.limit else "exclusive"

    @property
    def acquire_options(self):
        """The keyword arguments that select this mode in `acquire` and `try_acquire`."""
        return {"shared": self.shared, "limit": self.limit}

    def create_context_manager(self, locks, name, **options):
        if self.uses_lock_all:
            return locks.lock_all([name, f"a-{uuid.uuid4().hex}"], **options)
        if self.limit:
            return locks.semaphore(name, self.limit, **options)
        return (locks.read if self.shared else locks.lock)(name, **options)


@dataclass(frozen=True)
class LockKind:
    """Two acquire modes that must exclude each other.

    Attributes:
        client_mode: The mode of the `client` fixture.
        other_mode: The mode of the `other_client` fixture.
        reserved_permit_count: The number of semaphore permits that the test context holds, so
            that the clients compete for the single remaining permit.
    """

    client_mode: AcquireMode
    other_mode: AcquireMode
    reserved_permit_count: int = 0


LOCK_KINDS = {
    "exclusive": LockKind(AcquireMode(), AcquireMode()),
    "read_write": LockKind(AcquireMode(shared=True), AcquireMode()),
    "semaphore": LockKind(AcquireMode(limit=3), AcquireMode(limit=3), reserved_permit_count=2),
    "lock_all": LockKind(AcquireMode(uses_lock_all=True), AcquireMode()),
}


def restrict_to_kinds(*kinds):
    """Return a marker that runs a test only for the given keys of `LOCK_KINDS`."""
    return pytest.mark.parametrize("kind", kinds, indirect=True)


# `lock_all` exists only as a context manager, so tests of `acquire` exclude it.
single_lock_kinds_only = restrict_to_kinds(*(name for name in LOCK_KINDS if name != "lock_all"))
blocking_only = pytest.mark.parametrize("runtime", ["blocking"], indirect=True)
asyncio_only = pytest.mark.parametrize("runtime", ["asyncio"], indirect=True)
