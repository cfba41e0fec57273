"""Fixtures of the contract suite.

A test that uses `context`, `client` or `other_client` runs once per combination of lock kind,
runtime and topology.
"""

import pytest

from tests.contract.context import LockTestContext
from tests.contract.lock_kinds import LOCK_KINDS


@pytest.fixture(params=LOCK_KINDS)
def kind(request):
    return LOCK_KINDS[request.param]


@pytest.fixture(params=["blocking", "asyncio"])
def runtime(request):
    return request.param


@pytest.fixture
def context(topology, prefix, kind, runtime):
    with LockTestContext(topology, prefix, kind, runtime) as context:
        yield context


@pytest.fixture
def client(context):
    """Return a client that acquires the lock in the mode under test."""
    return context.create_client()


@pytest.fixture
def other_client(context, kind):
    """Return a client that acquires the same lock in a mode that conflicts with `client`."""
    return context.create_client(kind.other_mode)
