"""Fixtures that run each client test on the synchronous client and on the asyncio client."""

import uuid

import pytest

from lockframework.clients.async_client import close_async_client, create_async_client
from lockframework.clients.sync_client import close_client, create_client
from lockframework.config.settings import RedisSettings
from tests.clients.sync_adapter import SyncClientAdapter


@pytest.fixture
def key():
    """A Redis key that is unique to the test. It is also the client name of its connections."""
    return uuid.uuid4().hex


@pytest.fixture(params=["sync", "asyncio"])
def open_client(request, key):
    """`open_client(redis, **overrides)` returns a client; `open_client.close(client)` closes it."""

    def open_client(redis, credentials=None, **overrides):
        settings = RedisSettings(**redis | {"client_name": key} | overrides)
        if request.param == "asyncio":
            loop = request.getfixturevalue("background_loop")
            return SyncClientAdapter(create_async_client(settings, credentials), loop)
        client = create_client(settings, credentials)
        request.addfinalizer(lambda: close_client(client))
        return client

    def close_any_client(client):
        if isinstance(client, SyncClientAdapter):
            close_async_client(client.target)
        else:
            close_client(client)

    open_client.close = close_any_client
    return open_client


@pytest.fixture
def list_connections(topology, key):
    """A function that returns the test's CLIENT LIST entries from all servers and sentinels."""
    servers = topology.servers + getattr(topology, "sentinels", [])
    return lambda: [
        connection | {"server": server}
        for server in servers
        for connection in server.admin.client_list()
        if connection["name"] == key
    ]
