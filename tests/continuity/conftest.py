import pytest

from tests.continuity.contention import Contention
from tests.continuity.deployments import FailoverPair, PlainServer
from tests.production.conftest import (  # noqa: F401
    adapter_loop,
    create_service,
    create_service_for_runtime,
    create_services,
    server,
)


@pytest.fixture
def contention(create_services):  # noqa: F811
    """Yield a `Contention`. It depends on the services, so that it stops before they do."""
    with Contention() as contention:
        yield contention


@pytest.fixture
def failover_pair():
    with FailoverPair() as deployment:
        yield deployment


@pytest.fixture
def plain_server():
    with PlainServer() as plain_server:
        yield plain_server
