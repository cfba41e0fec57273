from datetime import timedelta
from pathlib import Path

import pytest

from lockframework.config import LockSettings, RedisSettings, Settings, load_settings
from lockframework.errors import ConfigError


def test_example_config_equals_default_settings():
    assert load_settings(Path(__file__).parents[2] / "config") == Settings(redis={})


@pytest.mark.parametrize("prefix", ["spring.redis", "spring.data.redis", "redis"])
@pytest.mark.parametrize("pool", ["pool", "jedis.pool", "lettuce.pool"])
def test_every_prefix_and_key_spelling_is_accepted(load_config, prefix, pool):
    redis = load_config(f"""
        {prefix}:
          HOST: cache
          port: 7000
          database: 2
          timeout: 250
          connectTimeout: 1s
          client_name: shop
          {pool}: {{MAX_ACTIVE: 7, maxWait: 0, min-idle: 1, max-idle: 3, enabled: true}}
    """).redis
    assert redis == RedisSettings(
        host="cache",
        port=7000,
        database=2,
        timeout=0.25,
        connect_timeout=1,
        client_name="shop",
        pool={"max_active": 7, "max_wait": 0},
    )


def test_negative_pool_limit_is_unlimited_and_zero_timeout_uses_default(load_config):
    redis = load_config(
        "redis: {host: a, timeout: 0, pool: {max-active: -1, max-wait: -1ms}}"
    ).redis
    assert (redis.pool.max_active, redis.pool.max_wait) == (None, None)
    assert redis.timeout == timedelta(seconds=5)


@pytest.mark.parametrize("blank", ["", "~", "null", '""', "${UNSET:}"])
def test_blank_values_use_defaults_and_log_localhost_warning(load_config, blank, caplog):
    keys = ("host", "port", "database", "password", "url", "ssl", "sentinel.master")
    assert (
        load_config("".join(f"spring.redis.{key}: {blank}\n" for key in keys)).redis
        == RedisSettings()
    )
    assert "using localhost" in caplog.text


@pytest.mark.parametrize(
    "unrelated_keys",
    [
        "spring.data.redis.repositories.enabled: false",
        "redis: {host: other, password: unused, prot: 1}",
        "spring.cache.redis.timeout: 9\nspring.redisson.host: other",
        "spring.data.redis.host: cache",
        "spring.redis: {database2: 5, key-prefix: x, lettuce.shutdown-timeout: 1s}",
        "db: {url: '${MISSING}', a: '${db.a}', token: !vault x, [odd]: key}\nlock4j.expire: 1",
    ],
)
def test_unrelated_keys_are_ignored(load_config, unrelated_keys, caplog):
    assert load_config(f"spring.redis.host: cache\n{unrelated_keys}") == Settings(
        redis={"host": "cache"}
    )
    assert not caplog.text


def test_top_level_redis_applies_if_spring_prefix_has_no_server(load_config):
    assert (
        load_config("spring.data.redis.repositories.enabled: no\nredis.host: a").redis.host == "a"
    )


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://h", {"host": "h"}),
        ("redis://pw@h:1/0", {"host": "h", "port": 1, "password": "pw", "database": 0}),
        (
            "redis://u:p%40+@[::1]?db=2",
            {"host": "::1", "username": "u", "password": "p@+", "database": 2},
        ),
        ("rediss://:p@h/", {"host": "h", "password": "p", "ssl": {"enabled": True}}),
        ("unix:///run/r.sock?db=1", {"unix_socket": "/run/r.sock", "database": 1}),
    ],
)
def test_url_replaces_server_and_credentials(load_config, url, expected):
    other_keys = "host: '${UNSET}', port: 9, username: x, password: y, database: 4"
    redis = load_config(f"spring.redis: {{url: '{url}', {other_keys}}}").redis
    assert redis == RedisSettings(**{"database": 4} | expected)


@pytest.mark.parametrize("nodes", ["'a:1, b:2,'", "['a:1', 'b:2']"])
def test_sentinel_and_cluster_nodes_accept_string_or_list(load_config, nodes):
    sentinel = load_config(
        f"redis.sentinel: {{master: m, password: s, nodes: {nodes}}}"
    ).redis.sentinel
    assert (sentinel.master, sentinel.password.get_secret_value()) == ("m", "s")
    cluster = load_config(f"redis.cluster: {{max-redirects: 3, nodes: {nodes}}}").redis.cluster
    assert sentinel.nodes == cluster.nodes == (("a", 1), ("b", 2))


@pytest.mark.parametrize(
    ("ssl", "enabled"),
    [
        ("true", True),
        ("false", False),
        ("{enabled: on}", True),
        ("{ca-file: ca.pem}", True),
        ("{bundle: java, ca-file: ca.pem}", True),
        ("{bundle: java, enabled: false}", False),
    ],
)
def test_ssl_enabled_follows_flag_or_certificate(load_config, ssl, enabled):
    assert load_config(f"redis: {{host: a, ssl: {ssl}}}").redis.ssl.enabled is enabled


def test_pem_bundle_sets_certificate_paths(load_config):
    ssl = load_config("""
        spring.data.redis: {host: a, ssl.bundle: cache}
        spring.ssl.bundle.pem.cache:
          truststore.certificate: file:/tls/ca.pem
          keystore: {certificate: client.pem, private-key: "file:///tls/client.key"}
    """).redis.ssl
    assert ssl.enabled
    assert (ssl.ca_file, ssl.cert_file, ssl.key_file) == (
        "/tls/ca.pem",
        "client.pem",
        "/tls/client.key",
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("hots: a", "spring.redis.hots is not a setting: did you mean host?"),
        ("host: a, prot: 1", "did you mean port?"),
        ("pasword: a", "did you mean password?"),
        ("uri: a", "did you mean url?"),
        ("ssl.enable: true", "did you mean ssl.enabled?"),
        ("jedis.pool.max-actve: 1", "did you mean jedis.pool.max-active?"),
        ("ip: 10.0.0.1, port: 1", "add host beside it"),
        ("host: 'a:6379'", "spring.redis.host must be one host name"),
        ("host: {{ templated }}", "host must be one value"),
        ("host: a, database:12", "database needs a space after its colon"),
        ("host:redis.internal, port: 1", "host needs a space after its colon"),
        ("host: [a, b]", "must be one value"),
        ("port: 70000", "spring.redis.port must be less than or equal to 65535"),
        ("database: one", "spring.redis.database must be a whole number"),
        ("timeout: 60*1000", "spring.redis.timeout must be a number and a unit"),
        ("pool.max-active: 0", "or -1 for no limit"),
        ("client-name: my shop", "no spaces"),
        ("cluster: 'a:1,b:2'", "spring.redis.cluster must have keys under it"),
        ("cluster.nodes: a", "must be a list of host:port"),
        ("cluster.nodes: 'a:1', database: 1", "spring.redis.database must be 0"),
        ("sentinel.nodes: 'a:1'", "sentinel.master is missing"),
        ("sentinel.master: m", "sentinel.nodes is missing"),
        ("host: a, ssl.bundle: jks", "add ssl.ca-file"),
        ("host: a, ssl.key-file: k", "needs ssl.cert-file"),
        ("unix-socket: /s, ssl: true", "cannot carry TLS"),
        ("url: 'rediss://h?retry_on_timeout=true'", "spring.redis.url must look like"),
        ("url: 'redis://h/0?db=3'", "spring.redis.url names a database in its path and"),
        ("url: 'redis://:100%ab@h'", "percent-encoded"),
        ("url: 'redis://h/x'", "the database in spring.redis.url must be a whole number"),
        ("host: a, host: b", "disagrees with"),
    ],
)
def test_invalid_redis_key_error_names_source_and_fix(get_load_error, keys, expected):
    message = get_load_error(f"# first line\nspring.redis: {{{keys}}}")
    assert message.startswith("application.yml:2: ")
    assert expected in message


def test_conflicting_spring_prefixes_are_rejected_unless_overridden(get_load_error, set_variables):
    assert get_load_error("spring.redis.host: a\nspring.data.redis.host: b") == (
        "application.yml:2: spring.data.redis.host disagrees with spring.redis.host "
        "(application.yml:1): remove one"
    )
    set_variables(SPRING_REDIS_HOST="c")
    assert load_settings().redis.host == "c"


@pytest.mark.parametrize("content", ["", "server.port: 80", "redis.enabled: true", "host: a"])
def test_missing_redis_settings_do_not_default_to_localhost(get_load_error, set_variables, content):
    set_variables(REDIS_PASSWORD="unrelated", REDIS_PORT="tcp://10.0.0.1:6379")
    assert "No Redis settings" in get_load_error(content)


def test_environment_variables_override_file(load_config, set_variables):
    set_variables(
        SPRING_DATA_REDIS_HOST="b",
        SPRING_REDIS_JEDIS_POOL_MAXACTIVE="3",
        SPRING_REDIS_POOL_MAX_WAIT="1s",
        SPRING_REDIS_CLUSTER_NODES_0="n:1",
        SPRING_REDIS_PASSWORD_FILE="/ignored",
        REDIS_PASSWORD="ignored",
        LOCK_MAX_HOLD="1m",
        LOCK_FILE="/ignored",
        LOCK_TTL_2="ignored",
    )
    settings = load_config("spring.redis: {host: a, port: 1, cluster.nodes: ['x:1', 'y:2']}")
    pool = {"max_active": 3, "max_wait": 1}
    assert settings.redis == RedisSettings(host="b", port=1, pool=pool, cluster={"nodes": "n:1"})
    assert settings.lock == LockSettings(max_hold=60)


def test_redis_variables_apply_with_top_level_redis_or_without_file(load_config, set_variables):
    set_variables(REDIS_HOST="b", REDIS_PORT="tcp://10.0.0.1:6379")
    assert load_settings().redis == RedisSettings(host="b")
    assert load_config("redis: {host: a, port: 1}").redis == RedisSettings(host="b", port=1)


def test_misspelled_variable_error_names_variable(set_variables):
    set_variables(SPRING_REDIS_HOTS="a")
    with pytest.raises(ConfigError, match=r"^environment variable SPRING_REDIS_HOTS is not"):
        load_settings()


def test_redis_url_variable_replaces_all_connection_settings(load_config, set_variables):
    set_variables(LOCKFRAMEWORK_REDIS_URL="redis://127.0.0.1:7", SPRING_REDIS_PASSWORD="p")
    assert load_settings().redis == RedisSettings(host="127.0.0.1", port=7)
    settings = load_config("""
        spring.redis:
          url: rediss://u:p@production/3
          database: 3
          username: ${UNSET}
          ssl.bundle: java
          sentinel: {master: m, nodes: "s:1"}
          cluster.nodes: c:1
          timeout: 1s
        lock.ttl: 2s
    """)
    assert settings == Settings(
        redis={"host": "127.0.0.1", "port": 7, "timeout": 1}, lock={"ttl": 2}
    )
