"""A pytest plugin that runs an application's locks on a private Redis server.

Enable it with `pytest_plugins = ["lockframework.testing"]` in the top-level `conftest.py`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest
from dependency_injector import providers
from dependency_injector.containers import Container
from redis import Redis

from lockframework.config import Settings
from lockframework.container import LockContainer
from lockframework.embedded_server import EmbeddedServer
from lockframework.operations.hooks import install_hooks
from lockframework.testing.faults import FaultHooks, LockFaults
from lockframework.testing.isolation import find_only_lock_container, redirect_container

__all__ = ["LockFaults", "isolate_locks", "lock_container", "lock_faults", "lock_server"]

IsolateFunction = Callable[[Container], LockContainer]


@pytest.fixture(scope="session")
def lock_server() -> Iterator[EmbeddedServer]:
    """Start the private Redis server of this pytest process.

    Yields:
        The server, whose `url` and `settings` contain its address and password.
    """
    with EmbeddedServer() as server:
        yield server


@pytest.fixture
def isolate_locks(
    lock_server: EmbeddedServer, monkeypatch: pytest.MonkeyPatch
) -> Iterator[IsolateFunction]:
    """Empty the private server, and set `LOCKFRAMEWORK_REDIS_URL` to it.

    Yields:
        A function that accepts a LockContainer, or a container with one nested in it. It redirects
        the LockContainer to the private server and returns it. It raises ConfigError if that
        container has already created a client or template for its configured Redis.
    """
    monkeypatch.setenv("LOCKFRAMEWORK_REDIS_URL", lock_server.url)
    with Redis.from_url(lock_server.url) as client:
        client.flushall()

    def isolate_container(outer_container: Container) -> LockContainer:
        container = find_only_lock_container(outer_container)
        redirect_container(container, lock_server)
        container.lock_lifecycle().reopen_engines()
        cleanup.callback(container.lock_lifecycle.shutdown)
        return container

    with ExitStack() as cleanup:
        yield isolate_container


@pytest.fixture
def lock_container(
    lock_server: EmbeddedServer, isolate_locks: IsolateFunction
) -> Iterator[LockContainer]:
    """Create an isolated container. Redefine this fixture to test the application's own.

    Yields:
        A container with default settings, which is shut down and unwired after the test.
    """
    settings = Settings(redis=lock_server.settings)
    container = isolate_locks(LockContainer(settings=providers.Object(settings)))
    yield container
    container.unwire()


@pytest.fixture
def lock_faults(
    lock_container: LockContainer, isolate_locks: IsolateFunction
) -> Iterator[LockFaults]:
    """Inject faults into the locks of `lock_container`.

    Yields:
        The object whose methods make a lock busy or a lease lost.
    """
    container = isolate_locks(lock_container)  # A redefined fixture may not have isolated it.
    competitor = isolate_locks(LockContainer(settings=providers.Object(container.settings())))
    hooks = FaultHooks(competitor)
    with install_hooks(hooks):
        yield LockFaults(container, hooks)
