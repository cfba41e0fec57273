"""The `name` attribute of `LockError`."""

import pickle

import pytest

from lockframework import LockLost, LockTimeout, LockUnavailable


def test_timeout_has_lock_name_after_pickling(standalone, create_container):
    locks = create_container(standalone.redis).locks()
    with locks.acquire("a"), pytest.raises(LockTimeout) as raised:
        locks.acquire("a", wait=0)
    copy = pickle.loads(pickle.dumps(raised.value))  # Celery sends exceptions between processes.
    assert (copy.name, str(copy)) == ("a", str(raised.value))


def test_lost_error_has_lock_name(standalone, create_container):
    locks = create_container(standalone.redis).locks()
    with pytest.raises(LockLost) as raised, locks.lock("a"):
        locks.force_release("a", now=True)
    assert raised.value.name == "a"


def test_unavailable_error_has_lock_name_and_reason(standalone, create_container):
    container = create_container(standalone.redis)
    locks = container.locks()
    container.shutdown_resources()
    with pytest.raises(LockUnavailable) as raised:
        locks.acquire("a")
    assert (raised.value.name, raised.value.reason) == ("a", "the container is shut down")


def test_timestamp_lock_timeout_has_lock_name(standalone, create_container):
    locks = create_container(standalone.redis).timestamp_locks()
    with locks.hold("a"), pytest.raises(LockTimeout) as raised, locks.hold("a"):
        pass
    assert raised.value.name == "a"
