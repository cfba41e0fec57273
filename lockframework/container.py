"""`LockContainer`: the only module that assembles the engine, the clients and the services."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Self

import redis.asyncio
from dependency_injector import containers, providers
from dependency_injector.providers import Provider, ThreadSafeSingleton
from redis import CredentialProvider, Redis, RedisCluster

from lockframework.clients.async_client import close_async_client, create_async_client
from lockframework.clients.connection_group import ConnectionGroup
from lockframework.clients.credentials import TokenDispatcher
from lockframework.clients.sync_client import close_client, create_client
from lockframework.config import Settings, load_settings
from lockframework.durability.startup_check import check_eviction_policy
from lockframework.engine.lifecycle import Engine
from lockframework.errors import ConfigError
from lockframework.events import Listener
from lockframework.locks.async_service import AsyncLockService
from lockframework.locks.service import LockService
from lockframework.locks.timestamp import TimestampLockService
from lockframework.telemetry import create_telemetry_listener
from lockframework.template import (
    AsyncRedisTemplate,
    JsonSerializer,
    RedisTemplate,
    Serializer,
    StringSerializer,
)

SyncClient = Redis | RedisCluster
AsyncClient = redis.asyncio.Redis | redis.asyncio.RedisCluster


class ContainerLifecycle:
    """Shuts down the engine and the clients that a container has created.

    They are not `Resource` providers themselves, because racing threads can create one twice.
    """

    def __init__(self) -> None:
        self.engines: list[Engine] = []
        self.client_close_functions: list[Callable[[], None]] = []
        self.checked_settings: Settings | None = None
        self.connection_group = ConnectionGroup()
        self.token_dispatcher = TokenDispatcher(self.connection_group, self._reconnect_engines)

    def run_until_shutdown(self) -> Iterator["ContainerLifecycle"]:
        """Act as the generator of a `Resource`, which resumes it at `shutdown_resources()`."""
        yield self
        # The engines stop first, because critical sections that are finishing may need a client.
        for engine in list(self.engines):
            engine.shut_down()
        for close_function in list(self.client_close_functions):
            close_function()

    def reopen_engines(self) -> None:
        """Let the lock services work again after a shutdown."""
        for engine in self.engines:
            engine.reopen()

    def _reconnect_engines(self) -> None:
        for engine in list(self.engines):
            engine.reconnect_all()


# Each factory reads its dependencies from the container instance. A direct reference between two
# providers would ignore a subclass's definition of the second.


def _create_value_serializer(container: "LockContainer") -> Serializer:
    is_typed = container.settings().lock.json_format == "jackson"
    return JsonSerializer(typed=is_typed, classes=container.java_classes())


def _get_credentials(container: "LockContainer") -> CredentialProvider | None:
    provider = container.credential_provider()
    container.lock_lifecycle().token_dispatcher.register_with_provider(provider)
    return provider


def _check_server(container: "LockContainer") -> None:
    if _is_pytest_plugin_possibly_active():
        return
    try:
        settings = container.settings()
    except ConfigError:
        return  # The settings may be overridden later. If not, their first use raises this error.
    lifecycle = container.lock_lifecycle()
    is_checked = settings == lifecycle.checked_settings
    if not is_checked and check_eviction_policy(settings, _get_credentials(container)):
        lifecycle.checked_settings = settings


def _is_pytest_plugin_possibly_active() -> bool:
    """Return whether the plugin may redirect this container after `init_resources()`.

    A `conftest.py` can import the application before pytest has loaded the plugin.
    """
    is_outside_test = "PYTEST_VERSION" in os.environ and "PYTEST_CURRENT_TEST" not in os.environ
    return is_outside_test or "lockframework.testing" in sys.modules


def _create_engine(container: "LockContainer") -> Engine:
    settings = container.settings()
    listeners: list[Listener] = container.listeners()
    if settings.lock.opentelemetry:
        listeners = [*listeners, create_telemetry_listener(settings.lock)]
    engine = Engine(settings, _get_credentials(container), listeners)
    container.lock_lifecycle().engines.append(engine)
    return engine


def _create_sync_client(container: "LockContainer") -> SyncClient:
    client = create_client(
        container.settings().redis,
        _get_credentials(container),
        container.lock_lifecycle().connection_group,
    )
    container.lock_lifecycle().client_close_functions.append(partial(close_client, client))
    return client


def _create_async_client(container: "LockContainer") -> AsyncClient:
    client = create_async_client(
        container.settings().redis,
        _get_credentials(container),
        container.lock_lifecycle().connection_group,
    )
    container.lock_lifecycle().client_close_functions.append(partial(close_async_client, client))
    return client


def _create_template(container: "LockContainer", values: Serializer | None = None) -> RedisTemplate:
    return RedisTemplate(
        container.redis(),
        container.key_serializer(),
        values or container.value_serializer(),
        prefix=container.settings().lock.prefix,
    )


def _create_async_template(
    container: "LockContainer", values: Serializer | None = None
) -> AsyncRedisTemplate:
    return AsyncRedisTemplate(
        container.async_redis(),
        container.key_serializer(),
        values or container.value_serializer(),
        prefix=container.settings().lock.prefix,
    )


def _create_lock_service(container: "LockContainer") -> LockService:
    return LockService(container.lock_engine())


def _create_async_lock_service(container: "LockContainer") -> AsyncLockService:
    return AsyncLockService(container.lock_engine())


def _create_timestamp_lock_service(container: "LockContainer") -> TimestampLockService:
    return TimestampLockService(container.redis(), container.settings().lock.prefix)


class LockContainer(containers.DeclarativeContainer):
    """The dependency-injector container that provides the lock services, clients and templates.

    A provider can be overridden, passed to the constructor, or redefined in a subclass, before its
    first use. Nothing connects until then, except that `init_resources()` reads the eviction policy
    of each primary. It raises ConfigError for `allkeys-*`, unless `lock.allow-eviction` is true.

    Attributes:
        settings: The frozen `Settings`. By default they are loaded with `load_settings()`.
        credential_provider: A redis-py `CredentialProvider` that replaces the configured login.
        listeners: The callables that receive lock events. Add one with `listeners.add_args`.
        java_classes: The Java class name of each Python class, for the JSON templates.
        key_serializer: The templates' key serializer.
        value_serializer: The JSON templates' value serializer.
        redis: The pooled redis-py client.
        async_redis: The pooled asyncio client, which works on any number of event loops.
        redis_template: A `RedisTemplate` with JSON values.
        string_redis_template: A `RedisTemplate` with string values.
        async_redis_template: An `AsyncRedisTemplate` with JSON values.
        async_string_redis_template: An `AsyncRedisTemplate` with string values.
        locks: The `LockService`.
        async_locks: The `AsyncLockService`.
        timestamp_locks: The `TimestampLockService`.
    """

    # This internal provider returns the container instance. `__new__` binds it.
    lock_container = providers.Callable(lambda container: container)

    settings: Provider[Settings] = ThreadSafeSingleton(load_settings)
    credential_provider: Provider[CredentialProvider | None] = providers.Object(None)
    listeners: providers.List = providers.List()
    java_classes: Provider[Mapping[type, str]] = providers.Object({})
    key_serializer: Provider[Serializer] = ThreadSafeSingleton(StringSerializer)
    value_serializer: Provider[Serializer] = ThreadSafeSingleton(
        _create_value_serializer, lock_container
    )

    # These providers are internal too. The pytest plugin uses the two without an underscore.
    _lifecycle_instance = ThreadSafeSingleton(ContainerLifecycle)
    lock_lifecycle = providers.Resource(ContainerLifecycle.run_until_shutdown, _lifecycle_instance)
    # No provider depends on these two, so only `init_resources()` runs them.
    _reopening = providers.Resource(ContainerLifecycle.reopen_engines, _lifecycle_instance)
    _server_check = providers.Resource(_check_server, lock_container)
    lock_engine = ThreadSafeSingleton(_create_engine, lock_container)

    redis: Provider[SyncClient] = ThreadSafeSingleton(_create_sync_client, lock_container)
    async_redis: Provider[AsyncClient] = ThreadSafeSingleton(_create_async_client, lock_container)

    redis_template = ThreadSafeSingleton(_create_template, lock_container)
    string_redis_template = ThreadSafeSingleton(
        _create_template, lock_container, StringSerializer()
    )
    async_redis_template = ThreadSafeSingleton(_create_async_template, lock_container)
    async_string_redis_template = ThreadSafeSingleton(
        _create_async_template, lock_container, StringSerializer()
    )

    locks = ThreadSafeSingleton(_create_lock_service, lock_container)
    async_locks = ThreadSafeSingleton(_create_async_lock_service, lock_container)
    timestamp_locks = ThreadSafeSingleton(_create_timestamp_lock_service, lock_container)

    def __new__(cls, **overrides: object) -> Self:
        """Create a container. Each keyword overrides the provider of that name."""
        container = super().__new__(cls, **overrides)
        # A `Self` provider in the class body would stay bound to this class in every subclass.
        container.lock_container.set_args(container.__self__)
        # A subclass that is defined after this class was wired inherits such a bound provider.
        container.__self__.set_container(container)
        return container

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str] | None = None, profiles: Sequence[str] = ()
    ) -> Self:
        """Create a container, and load its settings now, so that an error occurs at start-up.

        Args:
            path: The configuration file. None selects the default locations of `load_settings`.
            profiles: The Spring profiles to activate.

        Returns:
            The new container. It has not connected to Redis.

        Raises:
            ConfigError: The configuration is missing or invalid.
        """
        return cls(settings=providers.Object(load_settings(path, profiles)))
