"""Redirects an application's container to the private test server."""

from typing import cast

from dependency_injector import providers
from dependency_injector.containers import Container

from lockframework.config import Settings
from lockframework.config.settings import CLIENT_SETTING_NAMES
from lockframework.container import LockContainer
from lockframework.embedded_server import EmbeddedServer
from lockframework.errors import ConfigError
from lockframework.locks.wiring import find_lock_containers


def find_only_lock_container(container: Container) -> LockContainer:
    """Return `container` if it is a LockContainer, or the single one that is nested in it."""
    lock_containers = list(find_lock_containers(container))
    if len(lock_containers) != 1:
        raise TypeError(
            "isolate_locks needs a LockContainer, or a container with one nested in it, "
            f"but found {len(lock_containers)}"
        )
    return cast(LockContainer, lock_containers[0])


def redirect_container(container: LockContainer, server: EmbeddedServer) -> None:
    """Replace the server permanently, so that a service which outlives a test still works."""
    settings = container.settings()
    if settings.redis.password != server.settings.password:
        if container.lock_lifecycle().client_close_functions:
            raise ConfigError(
                "This container has already created a client or template for its configured "
                "Redis, which tests must not reach: request it in a function, not at import"
            )
        container.lock_lifecycle.shutdown()
        client_settings = {name: getattr(settings.redis, name) for name in CLIENT_SETTING_NAMES}
        redis_settings = server.settings.model_copy(update=client_settings)
        settings = Settings(redis=redis_settings, lock=settings.lock)
        container.settings.override(settings)
    container.credential_provider.override(providers.Object(None))
    # A service that was created at import already references the engine.
    container.lock_engine().replace_server(settings)
