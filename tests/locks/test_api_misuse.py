"""Calls written for the other runtime or for redis-py raise an error that states the fix."""

import asyncio

import pytest


async def async_callback(*args):
    pass


def test_sync_service_rejects_coroutine_callbacks(container):
    locks = container.locks()
    for parameter_name in "on_elected", "on_revoked":
        with pytest.raises(TypeError, match="async_locks"):
            locks.campaign("a", **{parameter_name: async_callback})
    with locks.lock("a", wait=0) as lease, pytest.raises(TypeError, match="async_locks"):
        lease.on_lost(async_callback)


def test_mismatched_with_statement_raises_type_error(container):
    async def enter_sync_lock():
        async with container.locks().lock("a"):
            pass

    with pytest.raises(TypeError, match="async_locks"):
        asyncio.run(enter_sync_lock())
    with pytest.raises(TypeError, match="`async with`"), container.async_locks().lock("a"):
        pass


def test_redis_py_timeout_option_raises_type_error_listing_valid_options(container):
    with pytest.raises(TypeError, match="no option 'timeout', only wait, ttl"):
        container.locks().acquire("a", timeout=1)
