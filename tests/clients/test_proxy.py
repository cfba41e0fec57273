"""The proxy injects the faults that other tests rely on. Without them, those tests always pass."""

import time

import pytest
import redis

from tests.support import wait_until


@pytest.fixture
def client(standalone, proxy):
    client = standalone.create_client(port=proxy.port, socket_timeout=0.2)
    client.ping()
    return client


def test_hung_proxy_delivers_request_after_client_disconnects(standalone, proxy, client, key):
    proxy.pause_traffic()
    with pytest.raises(redis.TimeoutError):
        client.incr(key)
    assert standalone.server.admin.get(key) is None
    proxy.resume_traffic()
    assert wait_until(lambda: standalone.server.admin.get(key)) == b"1"


def test_intercepted_request_is_delivered_after_later_request(proxy, client, key):
    interceptor = proxy.buffer_next_request(lambda request: b"first" in request)
    with pytest.raises(redis.TimeoutError):
        client.rpush(key, "first")
    assert interceptor.triggered.is_set()
    client.rpush(key, "second")
    interceptor.deliver_request()
    wait_until(lambda: client.lrange(key, 0, -1) == [b"second", b"first"])


def test_proxy_forwards_requests_while_withholding_replies(standalone, proxy, client, key):
    proxy.buffer_replies()
    with pytest.raises(redis.TimeoutError):
        client.incr(key)
    assert wait_until(lambda: standalone.server.admin.get(key)) == b"1"


def test_proxy_delays_both_directions_and_counts_pipeline_as_one_request(proxy, client):
    proxy.delay = 0.02
    initial_count, start_time = proxy.request_count, time.monotonic()
    client.pipeline(transaction=False).ping().ping().execute()
    assert time.monotonic() - start_time >= 0.04
    assert proxy.request_count == initial_count + 1
