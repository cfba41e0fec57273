"""Shared fixtures. A test that injects server faults must start its own deployment."""

import asyncio
import gc
import os
import threading
import uuid

import pytest

from lockframework import LockContainer, Settings
from tests.support import Cluster, Proxy, Sentinel, Standalone, get_server_version

# Seconds for which a primary must be unresponsive before a shared deployment fails over. The value
# is high so that CPU load cannot cause a failover.
FAILOVER_TIMEOUT = 60


def pytest_configure():
    """Remove the developer's Redis and lock variables, so that no test or subprocess reads them."""
    for name in list(os.environ):
        if name.upper().startswith(("SPRING_", "LOCK", "REDIS_")):
            del os.environ[name]


def pytest_runtest_setup():
    """Exclude the existing objects from garbage collection during the test.

    A collection of pytest's whole heap would pause every thread for longer than a short ttl.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def standalone():
    with Standalone() as deployment:
        yield deployment


@pytest.fixture(scope="session")
def sentinel():
    with Sentinel(down_after=FAILOVER_TIMEOUT) as deployment:
        deployment.use_default_periods()
        yield deployment


@pytest.fixture(scope="session")
def require_cluster_support():
    """Skip the test if the server is too old for Cluster support."""
    if get_server_version() < (7,):
        pytest.skip("Cluster needs Redis 7")


@pytest.fixture(scope="session")
def cluster(require_cluster_support):
    with Cluster(node_timeout=FAILOVER_TIMEOUT) as deployment:
        yield deployment


@pytest.fixture(params=["standalone", "sentinel", "cluster"])
def topology(request):
    """Run the test once on each shared deployment."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(standalone):
    """Yield a proxy to `standalone`. Connect with `standalone.redis | {"port": proxy.port}`."""
    with Proxy(standalone.port) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def join_callback_threads():
    """Join the threads that log lost leases, so that they cannot write to the next test's log."""
    yield
    for thread in threading.enumerate():
        if thread.name == "lockframework-callback":
            thread.join(1)


@pytest.fixture
def background_loop():
    """Yield an event loop that runs in another thread."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        yield loop
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@pytest.fixture
def prefix():
    """Return a unique key prefix, which isolates the test's locks on a shared deployment."""
    return f"lock:{uuid.uuid4().hex[:8]}:"


@pytest.fixture
def create_container(prefix):
    """Yield a factory, called as `create_container(deployment.redis, ttl="2s")`.

    Each container has its own threads and connections, like a separate process, and is shut down
    when the test ends.
    """
    containers = []

    def create_container(redis, **lock_settings):
        lock_settings = {"prefix": prefix, "shutdown_grace": 0, **lock_settings}
        containers.append(LockContainer(settings=Settings(redis=redis, lock=lock_settings)))
        return containers[-1]

    yield create_container
    for container in containers:
        container.unwire()
        container.shutdown_resources()
