"""Fixtures that run each template test on `RedisTemplate` and on `AsyncRedisTemplate`."""

import uuid

import pytest

from lockframework.template import (
    AsyncRedisTemplate,
    JsonSerializer,
    RedisTemplate,
    StringSerializer,
)
from tests.clients.sync_adapter import SyncClientAdapter


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.fixture(params=["sync", "asyncio"])
def create_template(request, create_container, prefix):
    """A factory of templates. An asyncio template is wrapped so that its methods block."""

    def create_template(redis, value_serializer=None, **options):
        serializers = StringSerializer(), value_serializer or JsonSerializer()
        options.setdefault("prefix", prefix)
        if request.param == "sync":
            return RedisTemplate(create_container(redis).redis(), *serializers, **options)
        template = AsyncRedisTemplate(
            create_container(redis).async_redis(), *serializers, **options
        )
        return SyncClientAdapter(template, request.getfixturevalue("background_loop"))

    return create_template


@pytest.fixture
def template(create_template, topology):
    return create_template(topology.redis)


@pytest.fixture
def raw_client(topology):
    """A plain redis-py client, which represents a Java service that shares the data."""
    with topology.create_client() as client:
        yield client
