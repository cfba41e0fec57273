"""Finds the service for `@locked` through dependency-injector's wiring, with no global state."""

from collections.abc import Callable, Iterator
from typing import Protocol, cast

from dependency_injector import providers
from dependency_injector.containers import Container
from dependency_injector.wiring import Provide, inject

from lockframework.errors import ConfigError
from lockframework.locks.async_service import AsyncLockService
from lockframework.locks.service import LockService


class LockProviders(Protocol):
    """The part of a `LockContainer` that `@locked` uses."""

    locks: providers.Provider[LockService]
    async_locks: providers.Provider[AsyncLockService]


class WiredContainerFinder:
    """Finds the `LockContainer` that the module of one decorated function is wired to."""

    def __init__(self, function: Callable[..., object]) -> None:
        # The last wired container may have a LockContainer nested in it, or may be unrelated. These
        # markers must be strings: one that names the class is not injected in a nested container.
        def get_wired_containers(
            last_container: object = Provide["<container>"],
            last_lock_container: object = Provide["lock_container"],
        ) -> tuple[object, object]:
            return last_container, last_lock_container

        get_wired_containers.__module__ = function.__module__  # `wire()` finds it by this name.
        self._get_wired_containers = inject(get_wired_containers)
        self._function = function
        self._cached_result: tuple[object, LockProviders] | None = None

    def find_container(self) -> LockProviders:
        """Return the container. Raise ConfigError if there is none, or more than one."""
        last_container, last_lock_container = wired_containers = self._get_wired_containers()
        if (cached_result := self._cached_result) and cached_result[0] == wired_containers:
            return cached_result[1]
        candidates = list(find_lock_containers(last_container))
        candidates = candidates or list(find_lock_containers(last_lock_container))
        if len(candidates) != 1:
            raise ConfigError(_format_wiring_error(self._function, len(candidates)))
        container = cast(LockProviders, candidates[0])
        self._cached_result = wired_containers, container
        return container


def find_lock_containers(container: object) -> Iterator[Container]:
    """Yield `container` if it is a LockContainer, and otherwise each one that is nested in it."""
    if isinstance(container, Container):
        # dependency-injector makes every instance a DynamicContainer, so its class says nothing.
        if hasattr(container, "lock_container"):
            yield container
        else:
            for provider in container.providers.values():
                if isinstance(provider, providers.Container):
                    yield from find_lock_containers(provider.container)


def _format_wiring_error(function: Callable[..., object], container_count: int) -> str:
    subject = f"@locked on {getattr(function, '__qualname__', function)}"
    if container_count:
        return (
            f"{subject} is wired to {container_count} LockContainers: choose a service with using="
        )
    return (
        f"{subject} has no lock service: call container.wire(modules=[{function.__module__!r}]) "
        "after the function is defined, or pass using="
    )
