import pytest

from lockframework.config import LockSettings, Policy

REDIS_YAML = "redis.host: a\n"


def test_every_lock_key_is_loaded(load_config):
    lock = load_config(
        REDIS_YAML + "lock: {prefix: 'shop:', ttl: 10s, wait: forever, maxHold: 1h, replicas: 2, "
        "allow-eviction: true, shutdown-grace: 0, opentelemetry: yes, json-format: plain}"
    ).lock
    assert lock == LockSettings(
        prefix="shop:",
        ttl=10,
        wait=None,
        max_hold=3600,
        replicas=2,
        allow_eviction=True,
        shutdown_grace=0,
        opentelemetry=True,
        json_format="plain",
    )


@pytest.mark.parametrize("lock", ["lock:", "lock: {prefix: , ttl: , policies: {}}"])
def test_blank_value_uses_default(load_config, lock):
    assert load_config(REDIS_YAML + lock).lock == LockSettings()


@pytest.mark.parametrize("pattern", ["order:*", "My_Job-1.eu.*", "a.ttl", "*", "[a]*", "订单:*"])
@pytest.mark.parametrize("key_template", ["{}", "[{}]"])
def test_policy_pattern_is_not_normalized(load_config, pattern, key_template):
    policies = f"lock: {{ttl: 9s, policies: {{'{key_template.format(pattern)}': {{maxHold: 1m}}}}}}"
    assert load_config(REDIS_YAML + policies).lock.policies == {pattern: Policy(ttl=9, max_hold=60)}


@pytest.mark.parametrize("pattern", ["order:*", "eu.*", "shard_1"])
@pytest.mark.parametrize("empty_value", ["{}", "", "{ttl: '${UNSET:}'}"])
def test_empty_policy_is_kept(load_config, pattern, empty_value):
    text = f"lock:\n ttl: 9s\n policies:\n  '{pattern}': {empty_value}"
    assert load_config(REDIS_YAML + text).lock.policies == {pattern: Policy(ttl=9)}


def test_later_document_overrides_single_policy_key(load_config):
    text = "lock.policies.a*: {ttl: 1s, wait: 2s}\n---\nlock.policies[a*].wait: forever"
    text += "\n---\nlock.policies.a*: {}"
    assert load_config(REDIS_YAML + text).lock.policies == {"a*": Policy(ttl=1, wait=None)}


@pytest.mark.parametrize(
    ("lock", "expected"),
    [
        ("{tll: 5s}", "lock.tll is not a setting: did you mean ttl?"),
        ("{zzz: 1}", "use one of ttl, wait, max-hold"),
        ("{ttl: 30}", "lock.ttl needs a unit, as in 30s"),
        ("{ttl: 999999999999999999d}", "lock.ttl must"),
        ("{wait: -1s}", "lock.wait must be at least 0ms"),
        ("{prefix: ''}", "lock.prefix must not be empty"),
        ("{json-format: xml}", "must be 'jackson' or 'plain'"),
        ("{allow-eviction: maybe}", "must be true or false"),
        ("ttl:30s", "lock must have keys under it"),
        ("{policies: {'a*': {wiat: 1s}}}", "did you mean wait?"),
        ("{policies: {'a.b': {ttl: 5}}}", "lock.policies.a.b.ttl needs a unit"),
        ("{policies: {'a*': 5s}}", "must be a quoted pattern"),
        ("{policies: {[a*]: {ttl: 5s}}}", "must be a quoted pattern"),
        ('{"\\e[2J": 1}', "lock.\\x1b[2J is not"),
    ],
)
def test_invalid_lock_key_error_names_source_and_fix(get_load_error, lock, expected):
    message = get_load_error(f"{REDIS_YAML}lock: {lock}")
    assert message.startswith("application.yml:2: ")
    assert expected in message


@pytest.mark.parametrize("parent", ["spring", "spring.data", "spring.redis.lettuce", "redis"])
@pytest.mark.parametrize(
    ("lock", "key"), [("{prefix: 'shop:'}", "prefix"), ("{policies: {a: {ttl: 1s}}}", "policies")]
)
def test_nested_lock_section_is_rejected(get_load_error, parent, lock, key):
    message = get_load_error(f"{REDIS_YAML}{parent}.lock: {lock}\nlock.ttl: 5s")
    assert message.startswith(f"application.yml:2: {parent}.lock.{key}")
    assert f"move it to a top-level lock.{key}" in message


@pytest.mark.parametrize(
    "unrelated_keys",
    ["spring.lock.ttl: 1s", "spring.lock.wait.time: 3", "shop.lock.prefix: 'shop:'"],
)
def test_unrelated_lock_section_is_ignored(load_config, unrelated_keys):
    assert load_config(f"{REDIS_YAML}{unrelated_keys}\nlock.ttl: 5s").lock == LockSettings(ttl=5)


def test_nested_lock_key_is_ignored_if_section_is_unused_or_top_level_key_exists(load_config):
    unrelated_keys = "redis.lock.wait: 3000\nspring.lock.policies.retry: fast\nlock.policies: {}"
    assert load_config(f"spring.redis.host: a\n{unrelated_keys}").lock == LockSettings()


def test_nested_lock_key_in_later_document_is_rejected(get_load_error):
    message = get_load_error(f"{REDIS_YAML}lock.max-hold: 1m\n---\nspring.lock.max.hold: 2m")
    assert "top-level lock.max-hold" in message
