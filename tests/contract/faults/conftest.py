"""A dedicated server for destructive tests, to which `client` connects through the proxy."""

import pytest

from tests.support import Standalone


@pytest.fixture(scope="package")
def standalone():
    with Standalone() as deployment:
        yield deployment


@pytest.fixture
def topology(standalone):
    return standalone


@pytest.fixture
def client(proxy, context):
    return context.create_client(redis={"port": proxy.port})
