"""`init_resources()` rejects a primary that may evict any key."""

import sys
import threading
import time

import pytest

from lockframework import ConfigError, LockContainer
from tests.clients.test_streaming_credentials import RotatingTokenProvider
from tests.support import Standalone, wait_until


@pytest.fixture(autouse=True)
def hide_pytest_plugin(monkeypatch):
    """Another test module loads the plugin, which disables the check."""
    monkeypatch.delitem(sys.modules, "lockframework.testing", raising=False)


@pytest.fixture
def set_policy():
    """Return a function that gives a server a memory limit that no test reaches, and a policy."""
    servers = []

    def set_server_policy(server, policy, limit="10gb"):
        servers.append(server)
        server.admin.config_set("maxmemory", limit)
        server.admin.config_set("maxmemory-policy", policy)

    yield set_server_policy
    for server in list(servers):
        set_server_policy(server, "noeviction", 0)


def test_allkeys_policy_on_one_primary_is_rejected_and_nothing_stays_open(
    create_container, topology, key, set_policy, list_connections
):
    primary = topology.get_primary(key)
    set_policy(primary, "allkeys-lru")
    container = create_container(topology.redis | {"client_name": key})
    initial_threads = set(threading.enumerate())
    with pytest.raises(ConfigError, match=f"{primary.address}.*allkeys-lru.*allow-eviction"):
        container.init_resources()
    wait_until(lambda: not list_connections() and set(threading.enumerate()) <= initial_threads)
    set_policy(primary, "volatile-lru")
    container.init_resources()


def test_allkeys_policy_is_accepted_without_limit_or_with_setting(
    create_container, standalone, proxy, set_policy
):
    set_policy(standalone.server, "allkeys-lru", limit=0)
    create_container(standalone.redis).init_resources()
    set_policy(standalone.server, "allkeys-lru")
    create_container(standalone.redis | {"port": proxy.port}, allow_eviction=True).init_resources()
    assert not proxy.requests


def test_check_uses_credential_provider(create_container, cluster, key, set_policy):
    set_policy(cluster.get_primary(key), "allkeys-lfu")
    provider = RotatingTokenProvider(cluster.servers)
    container = create_container(cluster.redis | {"password": None})
    container.credential_provider.override(provider)
    with pytest.raises(ConfigError):
        container.init_resources()
    assert provider.registration_count == 1


def test_passed_check_is_not_repeated(create_container, standalone, proxy):
    container = create_container(standalone.redis | {"port": proxy.port})
    for _ in range(2):
        container.init_resources()
        container.shutdown_resources()
    assert sum(b"$4\r\nINFO" in request for request in proxy.requests) == 1


def test_unresponsive_server_delays_start_by_about_a_second(create_container, standalone, proxy):
    container = create_container(standalone.redis | {"port": proxy.port})
    proxy.pause_traffic()
    start_time = time.monotonic()
    container.init_resources()
    assert time.monotonic() - start_time < 2
    assert proxy.requests


def test_denied_info_and_stopped_server_raise_no_error(create_container):
    with Standalone("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru") as deployment:
        deployment.server.admin.execute_command("ACL SETUSER default -info")
        create_container(deployment.redis).init_resources()
        deployment.server.kill()
        create_container(deployment.redis).init_resources()


def test_missing_configuration_is_reported_at_first_use(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    container = LockContainer()
    container.init_resources()
    with pytest.raises(ConfigError, match="No Redis settings"):
        container.locks()


@pytest.mark.parametrize("phase", ["plugin loaded", "conftest import"])
def test_check_does_not_reach_server_under_pytest_plugin(
    create_container, standalone, proxy, monkeypatch, phase
):
    if phase == "plugin loaded":
        monkeypatch.setitem(sys.modules, "lockframework.testing", object())
    else:
        monkeypatch.delenv("PYTEST_CURRENT_TEST")
    create_container(standalone.redis | {"port": proxy.port}).init_resources()
    assert not proxy.requests
