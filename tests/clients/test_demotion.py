"""One address moves to a new primary, while the open connections stay on the demoted server."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import redis

from lockframework.clients import demotion
from lockframework.embedded_server import HOST
from tests.clients.sync_adapter import SyncClientAdapter
from tests.support import Proxy, Server, wait_until

CONNECTION_COUNT = 3


@pytest.fixture(scope="module")
def servers():
    # A replica of this bound port, which accepts no connection, keeps its data.
    with Server() as old, Server(password=old.password) as new, socket.socket() as unused_socket:
        unused_socket.bind((HOST, 0))
        yield old, new, unused_socket.getsockname()


@pytest.fixture
def endpoint(servers, create_container, key):
    old, new, unused_address = servers
    old.admin.replicaof("NO", "ONE")

    def demote_old_server():
        old.admin.replicaof(*unused_address)

    def fail_over():
        demote_old_server()
        proxy.move_address(new.port)

    with Proxy(old.port) as proxy:
        container = create_container(old.redis | {"port": proxy.port, "client_name": key})
        yield SimpleNamespace(
            old=old,
            new=new,
            proxy=proxy,
            container=container,
            demote_old_server=demote_old_server,
            fail_over=fail_over,
        )


@pytest.fixture(params=["sync", "asyncio"])
def get_provided(request, endpoint, background_loop):
    """Return a function that gets `redis` or `redis_template`, or its asyncio counterpart."""
    if request.param == "sync":
        return lambda name: getattr(endpoint.container, name)()
    return lambda name: SyncClientAdapter(
        getattr(endpoint.container, f"async_{name}")(), background_loop
    )


@pytest.fixture
def client(get_provided, endpoint, key):
    """A client that has several idle connections to the old server."""
    client, list_key = get_provided("redis"), f"{key}:list"
    with ThreadPoolExecutor(CONNECTION_COUNT) as executor:
        for _ in range(CONNECTION_COUNT):
            executor.submit(client.blpop, list_key)
        wait_until(lambda: endpoint.old.admin.info()["blocked_clients"] == CONNECTION_COUNT)
        endpoint.old.admin.rpush(list_key, *range(CONNECTION_COUNT))
    return client


def assert_all_connections_moved(client, endpoint, key):
    """Hold as many connections as were open, and assert that each reads from the new server."""
    endpoint.new.admin.set(f"{key}:server", "new")
    pipelines = [client.pipeline() for _ in range(CONNECTION_COUNT)]
    for pipeline in pipelines:
        pipeline.watch(key)
        assert pipeline.get(f"{key}:server") == b"new"
    for pipeline in pipelines:
        pipeline.reset()


@pytest.mark.parametrize("request_kind", ["command", "pipeline", "transaction"])
def test_rejected_write_executes_once_on_new_primary(client, endpoint, key, request_kind):
    endpoint.fail_over()
    if request_kind == "command":
        assert client.incr(key) == 1
    else:
        assert client.pipeline(transaction=request_kind == "transaction").incr(key).execute() == [1]
    assert endpoint.new.admin.get(key) == b"1"
    assert_all_connections_moved(client, endpoint, key)


def test_connection_closed_at_write_moves_all_connections_without_resend(client, endpoint, key):
    endpoint.fail_over()
    endpoint.proxy.drop_next_reply(b"INCR", close=True)
    with pytest.raises(redis.ConnectionError):
        client.incr(key)
    assert endpoint.new.admin.get(key) is None
    assert_all_connections_moved(client, endpoint, key)


@pytest.mark.parametrize("request_kind", ["script", "pipeline", "script in transaction", "watch"])
def test_request_that_is_unsafe_to_repeat_is_not_resent(client, endpoint, key, request_kind):
    script = "redis.call('PUBLISH', KEYS[1], 1) return redis.call('INCR', KEYS[1])"
    pipeline = client.pipeline(transaction=request_kind != "pipeline")
    if request_kind == "watch":
        pipeline.watch(key)
        pipeline.multi()
    endpoint.fail_over()
    with pytest.raises(redis.ResponseError, match="read only"):
        if request_kind == "script":
            client.eval(script, 1, key)
        elif request_kind == "script in transaction":
            pipeline.eval(script, 1, key).execute()
        else:
            pipeline.publish(key, 1).incr(key).execute()
    assert endpoint.new.admin.get(key) is None
    assert_all_connections_moved(client, endpoint, key)


def test_write_waits_for_address_to_move(client, endpoint, key):
    endpoint.demote_old_server()
    move_timer = threading.Timer(0.1, endpoint.proxy.move_address, [endpoint.new.port])
    move_timer.start()
    assert client.incr(key) == 1
    move_timer.join()


def test_write_to_permanent_replica_raises_read_only_error(
    get_provided, endpoint, key, monkeypatch
):
    monkeypatch.setattr(demotion, "_RESEND_PERIOD", 0.05)
    endpoint.demote_old_server()
    template = get_provided("redis_template")
    for write in (
        lambda: template.set(key, 1),
        lambda: template.set(key, 1, fence=1),
        lambda: template.transaction([key], lambda transaction: transaction.set(key, 1)),
    ):
        with pytest.raises(redis.ResponseError, match="read only"):
            write()


@pytest.mark.parametrize("write_kind", ["fenced", "transaction"])
def test_template_write_reaches_new_primary(client, get_provided, endpoint, key, write_kind):
    template = get_provided("redis_template")
    endpoint.fail_over()
    if write_kind == "fenced":
        template.set(key, 1, fence=1)
    else:
        template.transaction([key], lambda transaction: transaction.increment(key), attempts=1)
    assert endpoint.new.admin.get(key) == b"1"


def test_timestamp_lock_is_released_and_acquired_on_new_primary(endpoint, prefix):
    locks = endpoint.container.timestamp_locks()
    value = locks.lock("a")
    endpoint.new.admin.set(f"{prefix}a", value)
    endpoint.fail_over()
    assert locks.release_lock("a", value)
    assert locks.lock("a").encode() == endpoint.new.admin.get(f"{prefix}a")


def test_subscription_moves_after_another_client_sees_demotion(client, endpoint, key):
    subscription = client.pubsub()
    subscription.subscribe(key)
    assert subscription.get_message(timeout=5)["type"] == "subscribe"
    endpoint.old.admin.publish(key, "old")
    endpoint.container.redis().ping()
    endpoint.fail_over()
    endpoint.container.redis().incr(key)
    assert subscription.get_message(timeout=5)["data"] == b"old"
    assert subscription.get_message(timeout=5)["type"] == "subscribe"
    assert endpoint.new.admin.publish(key, "new") == 1
    assert subscription.get_message(timeout=5)["data"] == b"new"
