import pytest


@pytest.fixture
def container(standalone, create_container):
    return create_container(standalone.redis)


@pytest.fixture
def other_locks(standalone, create_container):
    """Return the lock service of a second container, which simulates another process."""
    return create_container(standalone.redis).locks()
