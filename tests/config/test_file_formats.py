import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lockframework.config import Policy, RedisSettings
from lockframework.errors import ConfigError

PROPERTIES_FILE_NAME = "application.properties"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_accepts_encodings_crlf_and_trailing_tab(load_config, encoding):
    content = "redis:\r\n  host: a\t\r\n  username: é  # née\r\n".encode(encoding)
    assert load_config(content).redis == RedisSettings(host="a", username="é")


def test_yaml_merge_keys_do_not_override_earlier_values(load_config):
    redis = load_config("""
        one: &one {host: a, port: 1}
        two: &two {port: 2, database: 2}
        redis: {host: b, <<: [*one, *two]}
    """).redis
    assert redis == RedisSettings(host="b", port=1, database=2)


def build_exponential_aliases(node_template):
    """Return YAML whose 20 levels each contain 9 aliases of the previous level."""
    levels = (f"a{n + 1}: &a{n + 1} {node_template.format(f'*a{n}, ' * 9)}\n" for n in range(20))
    return "a0: &a0 {x: y}\n" + "".join(levels)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param("a: 1\nb: @maven@", "yml:2: not valid YAML", id="maven-token"),
        pytest.param("a:\n\tb: 1", "Indent with spaces", id="tab-indent"),
        pytest.param(b"a: 1\n# caf\xe9 x\n", "yml:2: invalid", id="latin-1"),
        pytest.param("a: {<<: text}", "only merge a mapping", id="merge-of-scalar"),
        pytest.param("#" * (2**20 + 1), "over 1 MiB", id="file-size"),
        pytest.param("[" * 65 + "]" * 65, "over 64 levels", id="nesting-depth"),
        pytest.param("- " * 500_000, "nest", id="nesting-exceeds-c-stack"),
        pytest.param("a: &a [*a]", "contains itself", id="alias-cycle"),
        pytest.param("a: &a {<<: *a}", "contains itself", id="merge-cycle"),
        pytest.param(
            build_exponential_aliases("[{}]"), "over 100,000 entries", id="exponential-aliases"
        ),
        pytest.param(
            build_exponential_aliases("{{<<: [{}]}}"),
            "over 100,000 entries",
            id="exponential-merges",
        ),
    ],
)
def test_invalid_or_oversized_yaml_raises_config_error(get_load_error, content, expected):
    assert expected in get_load_error(content)


def test_spring_properties_file_is_parsed_as_in_java(load_config):
    loaded = load_config(
        b"\xef\xbb\xbfspring.redis.port = 7 \r\n"
        b"# \xd6\xd0\xce\xc4\r\n"
        b'greeting="caf\xc3\xa9" # unrelated\r\n'
        b"spring.redis.username=first\r\n"
        b"spring.redis.username=\xe9\\u00e9\r\n"
        b'spring.redis.password="a #b" \r\n'
        b"spring.redis.cluster.nodes[1]=b:2\r\n"
        b"spring.redis.cluster.nodes[0]=a:\\\r\n   1\r\n"
        b"lock.policies[order\\:*].ttl=2s\r\n"
        b"#---\r\n"
        b"spring.config.activate.on-profile=other\r\n"
        b"spring.redis.port=8\r\n",
        PROPERTIES_FILE_NAME,
    )
    assert loaded.redis == RedisSettings(
        port=7, username="éé", password='"a #b" ', cluster={"nodes": "a:1,b:2"}
    )
    assert loaded.lock.policies == {"order:*": Policy(ttl=2)}


@pytest.mark.parametrize("prefix", ["", "redis."])
def test_jedis_properties_file_sets_redis_settings(load_config, prefix):
    lines = "host=a port=7 timeout=2000 password=012 database=1 maxTotal=9 maxWaitMillis=-1"
    text = "".join(f"{prefix}{line}\n" for line in [*lines.split(), "maxIdle=3", "testOnBorrow=1"])
    pool = {"max_active": 9, "max_wait": None}
    assert load_config(text, "redis.properties").redis == RedisSettings(
        host="a", port=7, timeout=2, password="012", database=1, pool=pool
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("host=0.0.0.0\nport=8080", "No Redis settings"),
        ("redis.host=a\nlock.policies[order:*].ttl=2s", "escape its colons"),
        ('redis.host=a\n\nlock.prefix="shop:"', "properties:3: lock.prefix has quotes"),
        ("redis.host=a\nlock.prefix=shop: # comment", "or a comment"),
        ("redis.host=a\nlock.policies.订单*.ttl=2s", "has UTF-8 text"),
        ("redis.password=pässword", "redis.password has UTF-8 text"),
        ("a=b\npath=C:\\users", "properties:2: \\u needs four hex digits"),
        ("redis.host=a".encode("utf-16"), "is UTF-16"),
        pytest.param("a=" + "x\\\n" * 300_000, "too many lines continue", id="continuation"),
    ],
)
def test_invalid_properties_file_raises_config_error(get_load_error, content, expected):
    assert expected in get_load_error(content, PROPERTIES_FILE_NAME)


KEY_STRATEGY = st.sampled_from(
    [
        "spring",
        "redis",
        "spring.redis",
        "lock",
        "policies",
        "host",
        "url",
        "ssl",
        "bundle",
        "sentinel",
        "cluster",
        "nodes",
        "master",
        "ttl",
        "timeout",
        "pool",
        "max-wait",
        "password",
        "spring.profiles",
        "active",
        "[0]",
        "<<",
    ]
)
VALUE_STRATEGY = st.sampled_from(
    ["", "a", "1", "-1", "5s", "a:1", "redis://a", "${a}", "[a]", "{}", "!x"]
)
LINE_STRATEGY = st.tuples(
    st.sampled_from(["redis", "lock"]), st.lists(KEY_STRATEGY, max_size=3), VALUE_STRATEGY
)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(
    st.lists(LINE_STRATEGY, max_size=4), st.sampled_from(["application.yml", PROPERTIES_FILE_NAME])
)
def test_generated_file_loads_or_raises_config_error(load_config, lines, file_name):
    text = "".join(f"{'.'.join([section, *keys])}: {value}\n" for section, keys, value in lines)
    with contextlib.suppress(ConfigError):
        assert load_config(f"redis.host: a\n{text}", file_name).redis.timeout.total_seconds() > 0
