"""An invalid argument raises an exception before any request is sent to Redis."""

import math
from datetime import timedelta

import pytest

from tests.contract.lock_kinds import restrict_to_kinds

INVALID_NAMES = [
    ("", ValueError),
    ("x" * 1025, ValueError),
    ("é" * 513, ValueError),
    ("__lf1:fence", ValueError),
    (b"stock", TypeError),
    (None, TypeError),
    (7, TypeError),
]
INVALID_OPTIONS = [
    *(("ttl", value, ValueError) for value in (0, -1, math.nan, math.inf, timedelta(0))),
    *(("wait", value, ValueError) for value in (-1, math.nan, timedelta(seconds=-1))),
    *(("max_hold", value, ValueError) for value in (0, -1, math.nan)),
    *(
        (option, value, TypeError)
        for option in ("ttl", "wait", "max_hold")
        for value in ("5s", True)
    ),
]


@pytest.fixture
def topology(standalone):
    return standalone


@pytest.fixture
def client(context, proxy):
    """Yield a client, and assert at teardown that it sent no request."""
    yield context.create_client(redis={"port": proxy.port})
    assert not proxy.requests


def test_invalid_lock_name_is_rejected(client):
    calls = [
        client.locks.inspect,
        client.locks.force_release,
        client.locks.acquire,
        client.locks.try_acquire,
    ]
    calls += [
        lambda name: client.mode.create_context_manager(client.locks, name),
        lambda name: client.locks.release(name, "t"),
    ]
    for name, expected_error in INVALID_NAMES:
        for call in calls:
            with pytest.raises(expected_error, match="name"):
                call(name)


def test_invalid_duration_is_rejected(client):
    for option, value, expected_error in INVALID_OPTIONS:
        with pytest.raises(expected_error, match=option):
            client.mode.create_context_manager(client.locks, client.lock_name, **{option: value})
        with pytest.raises(expected_error, match=option):
            client.acquire_lease(**{option: value})


@restrict_to_kinds("exclusive")
def test_invalid_limit_token_or_option_combination_is_rejected(client):
    for limit, expected_error in (
        (0, ValueError),
        (-1, ValueError),
        (2.0, TypeError),
        (True, TypeError),
    ):
        with pytest.raises(expected_error, match="limit"):
            client.locks.semaphore(client.lock_name, limit)
    with pytest.raises(TypeError, match="limit"):
        client.locks.semaphore(client.lock_name, None)
    with pytest.raises(ValueError, match="not both"):
        client.locks.acquire(client.lock_name, shared=True, limit=2)
    with pytest.raises(ValueError, match="hold_at_least"):
        client.locks.lock(client.lock_name, hold_at_least=10, max_hold=5)
    with pytest.raises(TypeError, match="token"):
        client.locks.release(client.lock_name, None)


@restrict_to_kinds("lock_all")
def test_lock_all_rejects_single_string_and_empty_list(client):
    for names, expected_error in ("stock", TypeError), (b"stock", TypeError), ([], ValueError):
        with pytest.raises(expected_error, match="lock_all"):
            client.locks.lock_all(names)
