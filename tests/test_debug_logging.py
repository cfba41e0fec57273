"""The DEBUG records for retries, reconnects and discovery."""

import logging

import pytest

from lockframework import LockUnavailable
from tests.support import Proxy, wait_until


@pytest.fixture(autouse=True)
def enable_debug_logging(caplog):
    caplog.set_level(logging.DEBUG, "lockframework")


def test_failed_connection_and_retry_are_logged(standalone, proxy, create_container, caplog):
    locks = create_container(standalone.redis | {"port": proxy.port}).locks()
    proxy.refuse_connections()
    with pytest.raises(LockUnavailable):
        locks.acquire("a\nb", wait=1.5)
    assert f"A connection to Redis at 127.0.0.1:{proxy.port} failed" in caplog.text
    assert "Retrying a request for lock 'a\\nb'" in caplog.text
    assert standalone.password not in caplog.text


def test_failed_discovery_is_logged(sentinel, create_container, caplog):
    with Proxy(sentinel.sentinels[0].port) as proxy:
        proxy.refuse_connections()
        settings = sentinel.redis
        settings["sentinel"]["nodes"] = [f"127.0.0.1:{proxy.port}"]
        assert not create_container(settings).locks().health()
        wait_until(lambda: "Discovery failed" in caplog.text)
    assert sentinel.sentinel_password not in caplog.text
