"""Fixtures that run a test on the imitation of a managed service."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.support import get_server_version
from tests.support.managed_service import ManagedService
from tests.support.service_profiles import SERVICE_PROFILES


@pytest.fixture(scope="package")
def get_shared_service():
    """Yield a function that returns the named service, which it starts at its first use."""
    with ExitStack() as exit_stack:

        @cache
        def get_shared_service(name):
            profile = SERVICE_PROFILES[name]
            if profile.is_sharded and get_server_version() < (7,):
                pytest.skip("Cluster needs Redis 7")
            return exit_stack.enter_context(ManagedService(profile))

        yield get_shared_service


@pytest.fixture
def service(request, get_shared_service):
    """Return the shared service that the indirect parameter `service` names."""
    return get_shared_service(request.param)
