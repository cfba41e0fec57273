import math
from datetime import timedelta

import pytest
from pydantic import ValidationError

from lockframework.config import Address, LockSettings, Policy, RedisSettings, Settings
from lockframework.errors import ConfigError


def test_settings_constructor_uses_defaults_and_ignores_environment(set_variables):
    set_variables(
        REDIS='{"host": "other-host"}', LOCK='{"ttl": "1s"}', LOCK_TTL="1s", REDIS_HOST="other-host"
    )
    settings = Settings(redis={})
    assert (settings.redis.host, settings.redis.port) == ("localhost", 6379)
    assert settings.redis.timeout == settings.redis.pool.max_wait == timedelta(seconds=5)
    assert settings.redis.pool.max_active == 50
    assert (settings.lock.ttl, settings.lock.wait) == (timedelta(seconds=30), timedelta(minutes=1))


def test_settings_are_immutable():
    settings = Settings(redis={})
    with pytest.raises(ValidationError):
        settings.lock = LockSettings()
    with pytest.raises(ValidationError):
        settings.redis.pool.max_active = 1


@pytest.mark.parametrize(
    "ttl",
    [90, 90.0, timedelta(seconds=90), "90s", "90 S", "1.5m", "90000ms", "90000000us", "PT1M30S"],
)
def test_duration_accepts_number_timedelta_and_text(ttl):
    assert LockSettings(ttl=ttl).ttl == timedelta(seconds=90)


@pytest.mark.parametrize("wait", [None, math.inf, "forever", "Forever"])
def test_unlimited_wait_is_stored_as_none(wait):
    assert LockSettings(wait=wait).wait is None


def test_policy_inherits_only_unset_fields():
    lock = LockSettings(ttl=7, max_hold=9, policies={"a*": {"wait": None}, "b*": Policy(ttl=30)})
    assert lock.policies["a*"] == Policy(ttl=7, wait=None, max_hold=9)
    assert lock.policies["b*"] == Policy(ttl=30, wait=60, max_hold=9)


def test_topology_precedence_is_sentinel_then_cluster_then_unix_socket():
    other_topologies = {"cluster": {"nodes": [("c", 1)]}, "unix_socket": "/r.sock"}
    redis = RedisSettings(
        sentinel={"master": "m", "nodes": "[::1]:2"}, database=3, **other_topologies
    )
    assert (redis.sentinel.nodes, redis.cluster) == ((Address("::1", 2),), None)
    redis = RedisSettings(**other_topologies)
    assert (redis.cluster.nodes, redis.unix_socket) == ((("c", 1),), None)


def test_model_dump_round_trips():
    settings = Settings(
        redis={"cluster": {"nodes": "a:1"}, "password": "p", "pool": {"max_wait": -1}},
        lock={"wait": "forever", "replicas": 2, "policies": {"x*": {"ttl": 1}}},
    )
    assert Settings(**settings.model_dump()) == settings


@pytest.mark.parametrize("prefix", ["a:", "{locks}:", "app:{x}"])
def test_prefix_with_at_most_one_hash_tag_is_accepted(prefix):
    assert LockSettings(prefix=prefix).prefix == prefix


@pytest.mark.parametrize(
    ("key", "value"),
    [("ttl", value) for value in (0, -1, math.nan, math.inf, None, "9ms", "366d", "P1M", "5.000s")]
    + [("prefix", value) for value in ("", "{", "a}", "{}:", "{a}{b}", "}a{", "{{a}}")]
    + [("wait", -1), ("max_hold", "9ms"), ("replicas", -1), ("replicas", True), ("tll", "1s")],
)
def test_invalid_lock_setting_raises_config_error(key, value):
    with pytest.raises(ConfigError, match=f"^lock.{key} "):
        Settings(redis={}, lock={key: value})


def test_cluster_rejects_nonzero_database():
    with pytest.raises(ConfigError, match=r"redis\.database must be 0"):
        Settings(redis={"cluster": {"nodes": "a:1"}, "database": 1})
