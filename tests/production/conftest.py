import pytest

from tests.support import Replicated, Standalone
from tests.support.sync_adapter import SyncAdapter, SyncAdapterLoop

RUNTIMES = "blocking", "asyncio"


@pytest.fixture
def adapter_loop():
    loop = SyncAdapterLoop()
    yield loop
    loop.close()


@pytest.fixture
def create_service_for_runtime(adapter_loop, create_container):
    """Return a function that creates a container and returns its lock service for `runtime`."""

    def create(runtime, redis, credentials=None, **lock_settings):
        container = create_container(redis, **lock_settings)
        container.credential_provider.override(credentials)
        if runtime == "asyncio":
            return SyncAdapter(container.async_locks(), adapter_loop)
        return container.locks()

    return create


@pytest.fixture(params=RUNTIMES)
def create_service(request, create_service_for_runtime):
    """Return a function that creates a lock service. The test runs once per runtime."""
    return lambda redis, **options: create_service_for_runtime(request.param, redis, **options)


@pytest.fixture
def create_services(create_service_for_runtime):
    """Return a function that creates one lock service per runtime.

    This is for scenarios that are too slow to run once per runtime.
    """
    return lambda redis, **options: [
        create_service_for_runtime(runtime, redis, **options) for runtime in RUNTIMES
    ]


@pytest.fixture
def server():
    """Start a dedicated standalone server, which the test may reconfigure or restart."""
    with Standalone() as deployment:
        yield deployment.server


@pytest.fixture
def replicated():
    """Start a dedicated primary with one replica."""
    with Replicated() as deployment:
        yield deployment


@pytest.fixture
def find_log_messages(caplog):
    """Return a function that lists the captured log messages that contain `text`."""
    return lambda text: [message for message in caplog.messages if text in message]


@pytest.fixture
def idle_clients_stay_stale(monkeypatch):
    """Stop the checks of a client that holds no lease, so that it misses a failover."""
    monkeypatch.setattr("lockframework.util.timing.IDLE_CHECK_DURATION", 0)
