"""The private redis-py names that `lockframework.clients.redis_internals` uses still exist."""

import ast
import asyncio
import inspect
from unittest.mock import MagicMock

import pytest
import redis.asyncio.cluster
import redis.cluster

from lockframework.clients import redis_internals


def create_cluster_pipeline():
    """Return a synchronous Cluster pipeline without connecting to a cluster."""
    return redis.cluster.ClusterPipeline(MagicMock(), MagicMock())


# Each function returns the object that must have the attribute. None of them opens a connection.
OWNER_FACTORY_BY_PRIVATE_NAME = {
    "_ClusterNodePoolAdapter": lambda: redis.asyncio.cluster,
    "_aclose_all": lambda: redis.asyncio.cluster.NodesManager,
    "_checkpid": lambda: redis.ConnectionPool,
    "_connection_arguments": lambda: redis.asyncio.SSLConnection,
    "_execute_command": lambda: redis.asyncio.cluster.RedisCluster,
    "_execution_strategy": create_cluster_pipeline,
    "_get_socket": lambda: redis.Connection,
    "_request_refresh": lambda: redis.cluster.NodesManager,
    "_sock": redis.Connection,
    "_wrap_socket_with_ssl": lambda: redis.SSLConnection,
    "_writer": redis.asyncio.Connection,
}


def format_failure(problem):
    return f"redis-py {redis.__version__}: {problem}; update clients/redis_internals.py"


@pytest.mark.parametrize("name", OWNER_FACTORY_BY_PRIVATE_NAME)
def test_private_name_exists_in_redis_py(name):
    owner = OWNER_FACTORY_BY_PRIVATE_NAME[name]()
    assert hasattr(owner, name), format_failure(f"{owner!r} has no attribute {name}")


def test_every_private_name_in_redis_internals_is_checked():
    names = set()
    for node in ast.walk(ast.parse(inspect.getsource(redis_internals))):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.alias):
            names.add(node.name)
    private_names = {name for name in names if name.startswith("_") and not name.endswith("__")}
    assert private_names == set(OWNER_FACTORY_BY_PRIVATE_NAME)


def test_cluster_pipeline_exposes_its_command_queue():
    assert redis_internals.get_queued_commands(create_cluster_pipeline()) == []


def test_async_cluster_sends_commands_through_overridden_method(cluster, key):
    """An override of a method that still exists has no effect if redis-py stops calling it."""
    command_names = []

    class RecordingCluster(redis_internals.AsyncClusterWithNodeHook):
        async def execute_on_node(self, node, *args, **options):
            command_names.append(args[0])
            return await super().execute_on_node(node, *args, **options)

    async def increment_key():
        async with RecordingCluster(**cluster.get_primary(key).redis) as client:
            return await client.incr(key)

    assert asyncio.run(increment_key()) == 1
    assert "INCRBY" in command_names, format_failure(
        "the asyncio RedisCluster does not send commands through _execute_command"
    )
