"""Behavior that the synchronous and asyncio clients share, on every topology."""

import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import pytest
import redis
from redis.exceptions import MaxConnectionsError

from lockframework.clients.sync_client import close_client, create_client
from lockframework.config.settings import RedisSettings
from lockframework.errors import ConfigError
from tests.support import Server, Tls, TlsCluster, TlsSentinel, wait_until

LOST_REPLY_ERRORS = (redis.ConnectionError, redis.TimeoutError)


@contextmanager
def occupy_connections(client, count, topology, key, list_connections):
    """Block `count` connections to the primary of `key` in BLPOP until the block ends."""
    list_key = f"{{{key}}}:list"
    with ThreadPoolExecutor(count) as executor:
        futures = [executor.submit(client.blpop, list_key) for _ in range(count)]
        try:
            wait_until(lambda: sum("b" in entry["flags"] for entry in list_connections()) == count)
            yield
        finally:
            topology.get_primary(key).admin.rpush(list_key, *range(count))
    assert all(future.result() for future in futures)


def test_client_returns_replies_as_bytes(open_client, topology, key):
    client = open_client(topology.redis)
    client.set(key, "é")
    assert client.get(key) == topology.get_primary(key).admin.get(key) == "é".encode()


@pytest.mark.parametrize("max_wait", [0, 0.1])
def test_exhausted_pool_raises_descriptive_error_after_max_wait(
    open_client, topology, key, list_connections, max_wait
):
    client = open_client(topology.redis, pool={"max_active": 2, "max_wait": max_wait})
    with occupy_connections(client, 2, topology, key, list_connections):
        start_time = time.monotonic()
        with pytest.raises(MaxConnectionsError, match=r"All 2 .*max-active.*max-wait"):
            client.incr(key)
        assert time.monotonic() - start_time >= max_wait
    assert client.incr(key) == 1


def test_exhausted_pool_without_max_wait_blocks_until_connection_is_free(
    open_client, topology, key, list_connections
):
    client = open_client(topology.redis, pool={"max_active": 1, "max_wait": None})
    with ThreadPoolExecutor() as executor:
        with occupy_connections(client, 1, topology, key, list_connections):
            blocked_command = executor.submit(client.incr, key)
            with pytest.raises(TimeoutError):
                blocked_command.result(0.05)
        assert blocked_command.result() == 1


def test_unlimited_pool_exceeds_redis_py_default_of_100_connections(
    open_client, topology, key, list_connections
):
    client = open_client(topology.redis, pool={"max_active": None, "max_wait": 0}, timeout="30s")
    with occupy_connections(client, 101, topology, key, list_connections):
        assert client.incr(key) == 1


def test_concurrent_commands_use_at_most_max_active_connections(
    open_client, topology, key, list_connections
):
    client = open_client(topology.redis, pool={"max_active": 3})
    with ThreadPoolExecutor(20) as executor:
        assert sorted(executor.map(client.incr, [key] * 200)) == list(range(1, 201))
    primary = topology.get_primary(key)
    used_connections = [
        entry
        for entry in list_connections()
        if entry["server"] is primary and entry["cmd"] == "incrby"
    ]
    assert 1 <= len(used_connections) <= 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_does_not_wait_for_parent_connections(topology, key, list_connections):
    pool = {"max_active": 1, "max_wait": 0}
    client = create_client(RedisSettings(**topology.redis, client_name=key, pool=pool))
    with occupy_connections(client, 1, topology, key, list_connections):
        if not (child_pid := os.fork()):
            try:
                client.incr(key)
                close_client(client)
            finally:
                os._exit(0)
        os.waitpid(child_pid, 0)
    assert client.incr(key) == 2
    close_client(client)


def test_subscription_occupies_connection_until_closed(open_client, standalone, key):
    client = open_client(standalone.redis, pool={"max_active": 1, "max_wait": 0})
    subscription = client.pubsub()
    subscription.subscribe(key)
    assert subscription.get_message(timeout=5)["type"] == "subscribe"
    with pytest.raises(MaxConnectionsError):
        client.incr(key)
    (subscription.close if isinstance(client, redis.Redis) else subscription.aclose)()
    assert client.incr(key) == 1


def test_failed_connect_releases_pool_permit(open_client, standalone, proxy, key):
    client = open_client(standalone.redis, port=proxy.port, pool={"max_active": 1, "max_wait": 0})
    proxy.refuse_connections()
    for _ in range(3):
        with pytest.raises(redis.ConnectionError):
            client.incr(key)
    proxy.accept_connections()
    assert client.incr(key) == 1


def test_client_reconnects_after_server_closes_idle_connection(
    open_client, topology, key, list_connections
):
    client = open_client(topology.redis)
    client.incr(key)
    for connection in list_connections():
        connection["server"].admin.client_kill_filter(_id=connection["id"])
    assert client.incr(key) == 2


def test_closed_client_has_no_connections_and_reconnects_on_use(
    open_client, topology, key, list_connections
):
    client = open_client(topology.redis)
    for expected in 1, 2:
        assert client.incr(key) == expected
        assert client.ping()
        open_client.close(client)
        wait_until(lambda: not list_connections())


@pytest.mark.parametrize("is_connection_closed", [True, False], ids=["disconnect", "timeout"])
def test_lost_reply_raises_error_and_command_executes_once(
    open_client, standalone, proxy, key, is_connection_closed
):
    client = open_client(standalone.redis, port=proxy.port, timeout=0.3)
    proxy.drop_next_reply(b"INCR", close=is_connection_closed)
    with pytest.raises(LOST_REPLY_ERRORS):
        client.incr(key)
    assert client.get(key) == b"1"


@pytest.mark.parametrize("request_kind", ["command", "pipeline", "transaction"])
def test_timed_out_request_is_not_resent(open_client, topology, key, request_kind):
    """A suspended server executes the request when it resumes, so a resend would count twice."""
    client = open_client(topology.redis, timeout=0.2)
    client.set(key, 0)
    primary = topology.get_primary(key)
    if request_kind == "command":
        send_request = partial(client.incr, key)
    else:
        send_request = client.pipeline(transaction=request_kind == "transaction").incr(key).execute
    # The server resumes after the first timeout, and before a second attempt would time out.
    resume_timer = threading.Timer(0.3, primary.resume)
    primary.pause()
    resume_timer.start()
    with suppress(*LOST_REPLY_ERRORS):
        send_request()
    resume_timer.join()
    assert wait_until(lambda: int(primary.admin.get(key))) == 1


def test_client_uses_configured_database_and_acl_user(open_client, standalone, key):
    standalone.create_client().acl_setuser(key, True, passwords="+pw", commands=["+@all"], keys="*")
    client = open_client(standalone.redis, database=3, username=key, password="pw")
    client.set(key, 1)
    assert client.acl_whoami() in (key, key.encode())
    assert standalone.create_client(db=3).get(key) == b"1"


def test_credential_provider_overrides_configured_password(open_client, topology, key):
    credentials = redis.UsernamePasswordCredentialProvider("default", topology.password)
    assert open_client(topology.redis, credentials, password="wrong").incr(key) == 1


def test_client_connects_through_unix_socket(open_client, key):
    # A socket path is limited to about 100 bytes, which pytest's tmp_path can exceed.
    with (
        tempfile.TemporaryDirectory() as directory,
        Server("--unixsocket", f"{directory}/redis") as server,
    ):
        client = open_client({"unix_socket": f"{directory}/redis", "password": server.password})
        assert client.incr(key) == 1
        assert server.admin.get(key) == b"1"


@pytest.fixture(scope="module")
def tls():
    with Tls() as deployment:
        yield deployment


@pytest.fixture(scope="module", params=[Tls, TlsSentinel, TlsCluster])
def tls_topology(request):
    if request.param is TlsCluster:
        request.getfixturevalue("require_cluster_support")
    with request.param() as deployment:
        yield deployment


def test_tls_client_connects_and_reconnects_with_client_certificate(open_client, tls_topology, key):
    client = open_client(tls_topology.redis)
    assert client.incr(key) == 1
    tls_topology.create_client().client_kill_filter(_type="normal")
    assert client.incr(key) == 2


def test_tls_client_rejects_host_name_mismatch(open_client, tls):
    with pytest.raises(redis.ConnectionError, match="mismatch"):
        open_client(tls.redis, host="localhost").ping()


def test_tls_client_rejects_untrusted_issuer(open_client, tls):
    with pytest.raises(redis.ConnectionError, match="verify failed"):
        open_client(tls.redis, ssl=tls.redis["ssl"] | {"ca_file": None}).ping()


@pytest.mark.parametrize("setting_name", ["ca-file", "cert-file", "key-file"])
def test_missing_tls_file_raises_config_error_with_setting_and_path(
    open_client, tls, tmp_path, setting_name
):
    ssl = tls.redis["ssl"] | {setting_name.replace("-", "_"): str(tmp_path / "missing.pem")}
    expected_message = f"ssl.{setting_name}: cannot read '{tmp_path}/missing.pem': No "
    with pytest.raises(ConfigError, match=expected_message):
        open_client(tls.redis, ssl=ssl)
