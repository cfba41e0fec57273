"""Starts a container's resources on first use, and handles fork, shutdown and process exit."""

import atexit
import os
from collections.abc import Sequence

from redis import CredentialProvider

from lockframework.config import Settings
from lockframework.engine.resources import ProcessResources
from lockframework.events import Listener
from lockframework.protocol.slots import get_slot_tag
from lockframework.state.policies import PolicyResolver

_running_resources: set[ProcessResources] = set()
_fork_generation = 0  # The number of forks between the first process and this one.


class Engine:
    """Provides both lock services of a container with the resources of the current process."""

    def __init__(
        self,
        settings: Settings,
        credentials: CredentialProvider | None = None,
        listeners: Sequence[Listener] = (),
    ) -> None:
        self.policies = PolicyResolver(settings.lock)
        if settings.redis.cluster:
            get_slot_tag(0)  # This builds the tag table once, instead of in each racing thread.
        self._settings = settings
        self._credentials = credentials
        self._listeners = listeners
        self._resources_by_generation: dict[int, ProcessResources] = {}
        self._is_open = True

    def get_resources(self) -> ProcessResources:
        """Return this process's resources, and start them on first use."""
        return self._resources_by_generation.get(_fork_generation) or self._start_resources()

    def shut_down(self) -> None:
        """Stop the resources. Acquire calls raise LockUnavailable until `reopen` is called."""
        self._is_open = False
        resources = self._resources_by_generation.get(_fork_generation)
        if resources in _running_resources:
            resources.shut_down(self._settings.lock.shutdown_grace.total_seconds())
            _running_resources.discard(resources)

    def reopen(self) -> None:
        """Undo a shutdown. The next call starts new resources."""
        if not self._is_open:
            self._resources_by_generation.clear()
            self._is_open = True

    def reconnect_all(self) -> None:
        """Replace every connection, for example to use new credentials. It is thread-safe."""
        if resources := self._resources_by_generation.get(_fork_generation):
            resources.router.disconnect_all()

    def replace_server(self, settings: Settings) -> None:
        """Connect with `settings` and no credential provider, from the next start onwards."""
        self._settings, self._credentials = settings, None

    def _start_resources(self) -> ProcessResources:
        """Start them now rather than at the fork, so that gevent can patch a child first."""
        new_resources = ProcessResources(self._settings, self._credentials, self._listeners)
        new_resources.registry.is_closing = not self._is_open
        resources = self._resources_by_generation.setdefault(_fork_generation, new_resources)
        if resources is new_resources and self._is_open:
            try:
                resources.start()
                _running_resources.add(resources)
            except BaseException:
                # Without a running scheduler, no lease would be renewed.
                del self._resources_by_generation[_fork_generation]
                raise
        return resources


def _handle_fork_in_child() -> None:
    global _fork_generation
    _fork_generation += 1
    while _running_resources:
        _running_resources.pop().invalidate_after_fork()


def _handle_process_exit() -> None:
    for resources in _running_resources.copy():
        resources.wait_for_pending_releases()


os.register_at_fork(after_in_child=_handle_fork_in_child)
atexit.register(_handle_process_exit)
