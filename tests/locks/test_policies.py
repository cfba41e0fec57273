"""Default lock options selected by name pattern (`lock.policies`)."""

import pytest

from lockframework import LockTimeout

POLICIES = {
    "order:*": {"ttl": 100, "wait": 0},
    "order:vip:*": {"ttl": 200},
    "*:[a]?": {"ttl": 300},
    "tie:*": {"ttl": 400},
    "*:tie": {"ttl": 500},
    "job": {"max_hold": 20},
}


@pytest.fixture
def locks(standalone, create_container):
    return create_container(standalone.redis, ttl=50, policies=POLICIES).locks()


@pytest.mark.parametrize(
    ("name", "options", "expected_ttl"),
    [
        ("order:1", {}, 100),
        ("order:\n", {}, 100),
        ("order:vip:1", {}, 200),
        ("order:1", {"ttl": 70}, 70),
        ("Order:1", {}, 50),
        ("x:[a]?", {}, 300),
        ("x:ab", {}, 50),
        ("tie:tie", {}, 400),
        ("job", {}, 20),
        ("job", {"max_hold": float("inf")}, 50),
    ],
)
def test_options_override_policies_and_most_specific_pattern_applies(
    locks, name, options, expected_ttl
):
    with locks.lock(name, **options):
        assert expected_ttl - 10 < locks.inspect(name).holders[0].time_left <= expected_ttl


def test_policy_sets_wait_timeout(locks):
    with locks.acquire("order:1"), pytest.raises(LockTimeout, match=r"after 0\.\d\d s"):
        locks.acquire("order:1")
