"""The lock implementations under test.

Each `create_*_lock` function is a context manager that yields a function `lock(name)`, which
returns a context manager that holds the lock.
"""

from contextlib import asynccontextmanager, contextmanager
from functools import partial

import redis
import redis.asyncio
import redis_lock
from redis.cluster import ClusterNode

from lockframework import LockContainer, Settings

LOCKFRAMEWORK = "lockframework"
PEER_TTL = 30  # Equals lockframework's default ttl. By default, the peers' locks never expire.


@contextmanager
def create_container(redis_settings, **lock_settings):
    container = LockContainer(settings=Settings(redis=redis_settings, lock=lock_settings))
    yield container
    container.shutdown_resources()


@contextmanager
def create_lockframework_lock(redis_settings, **lock_settings):
    with create_container(redis_settings, **lock_settings) as container:
        yield container.locks().lock


@contextmanager
def create_redis_py_lock(redis_settings, **options):
    with _create_redis_client(redis_settings) as client:
        yield partial(client.lock, timeout=PEER_TTL, **options)


@contextmanager
def create_python_redis_lock(redis_settings):
    with _create_redis_client(redis_settings) as client:
        yield partial(redis_lock.Lock, client, expire=PEER_TTL)


@asynccontextmanager
async def create_async_lockframework_lock(redis_settings):
    with create_container(redis_settings) as container:
        yield container.async_locks().lock


@asynccontextmanager
async def create_async_redis_py_lock(redis_settings, **options):
    connection_options = {key: redis_settings[key] for key in ("host", "port", "password")}
    async with redis.asyncio.Redis(
        **connection_options, socket_timeout=None, max_connections=200
    ) as client:
        yield partial(client.lock, timeout=PEER_TTL, **options)


def _create_redis_client(redis_settings):
    """Create a client for the topology, as the redis-py documentation does."""
    password = redis_settings["password"]
    if sentinel := redis_settings.get("sentinel"):
        connection_options = {"password": sentinel["password"]}
        sentinels = redis.Sentinel(
            _get_node_addresses(redis_settings, "sentinel"), sentinel_kwargs=connection_options
        )
        return sentinels.master_for(sentinel["master"], password=password)
    if redis_settings.get("cluster"):
        nodes = [ClusterNode(*node) for node in _get_node_addresses(redis_settings, "cluster")]
        return redis.RedisCluster(startup_nodes=nodes, password=password)
    return redis.Redis(redis_settings["host"], redis_settings["port"], password=password)


def _get_node_addresses(redis_settings, topology):
    return getattr(Settings(redis=redis_settings).redis, topology).nodes


SYNC_IMPLEMENTATIONS = {
    LOCKFRAMEWORK: create_lockframework_lock,
    "redis-py": create_redis_py_lock,
    "redis-py, 1 ms polls": partial(create_redis_py_lock, sleep=0.001),
    "python-redis-lock": create_python_redis_lock,
}
ASYNC_IMPLEMENTATIONS = {
    LOCKFRAMEWORK: create_async_lockframework_lock,
    "redis.asyncio": create_async_redis_py_lock,
    "redis.asyncio, 1 ms polls": partial(create_async_redis_py_lock, sleep=0.001),
}
