"""Wiring, overrides and lifecycle of `LockContainer`."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from dependency_injector import containers, providers
from dependency_injector.wiring import Provide, inject

from lockframework import (
    ConfigError,
    LockContainer,
    LockUnavailable,
    Settings,
    StringSerializer,
    current_lease,
    locked,
)
from tests.support import wait_until


@inject
def get_injected_locks(locks=Provide[LockContainer.locks]):
    return locks


@locked("wired")
def get_locked_token():
    return current_lease().token


@dataclass
class Order:
    id: int


@pytest.fixture
def settings(standalone, prefix):
    return Settings(redis=standalone.redis, lock={"prefix": prefix})


@pytest.fixture
def wire_container():
    """Return a function that wires a container to this module until the test ends."""
    wired_containers = []

    def wire_to_module(container):
        container.wire(modules=[__name__])
        wired_containers.append(container)
        return container

    yield wire_to_module
    for container in wired_containers:
        container.unwire()
        container.shutdown_resources()


def test_container_from_file_injects_configured_lock_service(
    standalone, prefix, tmp_path, wire_container
):
    redis = standalone.redis
    config_path = tmp_path / "application.yml"
    config_path.write_text(
        f"spring:\n  redis:\n    host: {redis['host']}\n    port: {redis['port']}\n"
        f"    password: {redis['password']}\nlock:\n  prefix: '{prefix}'\n  ttl: 7s\n"
    )
    container = wire_container(LockContainer.from_file(config_path))
    assert get_injected_locks() is container.locks()
    with get_injected_locks().lock("sku") as lease:
        assert container.redis().get(f"{prefix}sku").decode() == lease.token
        assert 6000 < container.redis().pttl(f"{prefix}sku") <= 7000


def test_from_file_raises_config_error_for_missing_file(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yml"):
        LockContainer.from_file(tmp_path / "absent.yml")


def test_subclass_provider_overrides_reach_dependent_providers(settings, wire_container):
    # Wiring the base class must not affect a subclass that is defined afterwards.
    wire_container(LockContainer(settings=settings))
    custom_settings = settings

    class CustomContainer(LockContainer):
        settings = providers.Object(custom_settings)
        value_serializer = providers.Singleton(StringSerializer)

    container = wire_container(CustomContainer())
    assert get_injected_locks() is container.locks()
    assert get_locked_token().startswith("lf1:")
    container.redis_template().set(key := f"{settings.lock.prefix}value", "plain", ttl=5)
    assert container.redis().get(key) == b"plain"


def test_container_nested_in_application_is_wired_and_shut_down(settings, wire_container):
    class Application(containers.DeclarativeContainer):
        locking = providers.Container(LockContainer, settings=providers.Object(settings))

    application = wire_container(Application())
    assert get_locked_token().startswith("lf1:")
    assert Application().locking.locks() is not application.locking.locks()
    application.shutdown_resources()
    with pytest.raises(LockUnavailable, match="shut down"):
        get_locked_token()


def test_wiring_unrelated_container_does_not_affect_locked(settings, wire_container):
    class UnrelatedContainer(containers.DeclarativeContainer):
        locks = providers.Object("not a lock service")

    wire_container(LockContainer(settings=settings))
    wire_container(UnrelatedContainer())
    assert get_locked_token().startswith("lf1:")


def test_locked_requires_using_when_two_containers_are_nested(settings, wire_container):
    class Application(containers.DeclarativeContainer):
        first = providers.Container(LockContainer, settings=providers.Object(settings))
        second = providers.Container(LockContainer, settings=providers.Object(settings))

    wire_container(Application())
    with pytest.raises(ConfigError, match="using="):
        get_locked_token()


def test_provider_override_applies_to_inject_and_locked(
    settings, standalone, create_container, wire_container
):
    container = wire_container(LockContainer(settings=settings))
    other_locks = create_container(standalone.redis, prefix=f"{settings.lock.prefix}other:").locks()
    with container.locks().acquire("wired"), container.locks.override(other_locks):
        assert get_injected_locks() is other_locks
        assert get_locked_token()  # The original service would block on the lease above.
    assert get_injected_locks() is not other_locks


def test_templates_use_json_format_and_java_classes(standalone, create_container, prefix):
    jackson_container = create_container(standalone.redis)
    plain_container = create_container(standalone.redis, json_format="plain")
    jackson_container.java_classes.override({Order: "com.example.Order"})
    jackson_container.redis_template().set(prefix, Order(7), ttl=5)
    assert plain_container.string_redis_template().get(prefix) == '["com.example.Order",{"id":7}]'
    asyncio.run(plain_container.async_redis_template().set(prefix, Order(7), ttl=5))
    assert asyncio.run(jackson_container.async_string_redis_template().get(prefix)) == '{"id":7}'


def test_concurrent_threads_get_same_singletons(settings, wire_container):
    container, barrier = wire_container(LockContainer(settings=settings)), threading.Barrier(16)

    def resolve_singletons(_):
        barrier.wait()
        return container.locks(), container.async_locks()._engine, container.redis()  # noqa: SLF001

    with ThreadPoolExecutor(16) as executor:
        assert (
            len(
                {
                    tuple(map(id, singletons))
                    for singletons in executor.map(resolve_singletons, range(16))
                }
            )
            == 1
        )


def test_shutdown_stops_threads_and_connections_and_init_restarts_them(
    standalone, create_container
):
    def list_connections():
        return [
            client
            for client in standalone.create_client().client_list()
            if client["name"] == "closing"
        ]

    initial_threads = set(threading.enumerate())
    container = create_container(standalone.redis | {"client_name": "closing"})
    locks = container.locks()
    for _ in range(2):
        with locks.lock("a"):
            assert asyncio.run(container.async_locks().try_acquire("a", wait=0.05)) is None
            assert locks.try_acquire("a", wait=0.05) is None
        assert container.redis().ping() and list_connections()
        container.shutdown_resources()
        wait_until(lambda: not list_connections() and set(threading.enumerate()) <= initial_threads)
        with pytest.raises(LockUnavailable, match="shut down"):
            locks.acquire("a")
        container.init_resources()


def test_import_starts_no_thread_and_does_not_load_cli():
    script = (
        "import sys, threading, lockframework;"
        "print(threading.active_count(), {'typer', 'lockframework.cli'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 set()\n"
