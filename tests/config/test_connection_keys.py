"""The TLS verification keys, `protocol`, and the URL parameters."""

import ssl

import pytest

from lockframework.config import RedisSettings, Settings
from lockframework.errors import ConfigError

FINGERPRINT = "ab" * 32
OPENSSL_FINGERPRINT = "sha256 Fingerprint=" + ":".join(["AB"] * 32)


@pytest.mark.parametrize(
    ("parameter", "key", "expected"),
    [
        ("db=2", "database: 2", {"database": 2}),
        ("protocol=2", "protocol: RESP2", {"protocol": 2}),
        ("client_name=app", "client-name: app", {"client_name": "app"}),
        ("socket_timeout=2", "timeout: 2000", {"timeout": 2}),
        ("socket_connect_timeout=0.125", "connect-timeout: 125", {"connect_timeout": 0.125}),
        ("ssl_cert_reqs=CERT_NONE", "ssl.cert-reqs: none", {"ssl": {"cert_reqs": ssl.CERT_NONE}}),
        ("ssl_check_hostname=False", "ssl.checkHostname: no", {"ssl": {"check_hostname": False}}),
        ("ssl_ca_certs=%2Fca.pem", "ssl.ca-file: /ca.pem", {"ssl": {"ca_file": "/ca.pem"}}),
        ("ssl_server_name=a.test", "ssl.server-name: a.test", {"ssl": {"server_name": "a.test"}}),
        (
            "ssl_certfile=c&ssl_keyfile=k&ssl_password=p",
            "ssl: {cert-file: c, key-file: k, key-password: p}",
            {"ssl": {"cert_file": "c", "key_file": "k", "key_password": "p"}},
        ),
        (
            f"ssl_fingerprints={FINGERPRINT},{'0' * 64}",
            f"ssl.fingerprints: ['{OPENSSL_FINGERPRINT}', {'0' * 64}]",
            {"ssl": {"fingerprints": [FINGERPRINT, "0" * 64]}},
        ),
    ],
)
def test_url_parameter_equals_key(load_config, parameter, key, expected):
    expected_settings = RedisSettings(host="h", **expected)
    from_url = load_config(f"redis.url: redis://h?{parameter}").redis
    from_key = load_config(f"redis:\n  host: h\n  {key}").redis
    assert from_url.model_dump() == from_key.model_dump() == expected_settings.model_dump()


def test_url_parameter_overrides_key_unless_blank(load_config):
    url = "rediss://h?socket_timeout=1&ssl_cert_reqs="
    redis = load_config(f"redis: {{url: '{url}', timeout: 9s, ssl.cert-reqs: optional}}").redis
    assert (redis.timeout.total_seconds(), redis.ssl.cert_reqs) == (1, "optional")


@pytest.mark.parametrize("key", ["server-name: a.test", f"fingerprint: {FINGERPRINT}"])
def test_verification_key_enables_tls(load_config, key):
    assert load_config(f"redis: {{host: h, ssl: {{{key}}}}}").redis.ssl.enabled


def test_url_scheme_in_application_protocol_key_is_ignored(load_config):
    assert load_config("spring.redis: {host: h, protocol: 'redis://'}").redis.protocol is None


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("url: rediss://h?ssl_cert_reqs=secret", "ssl_cert_reqs in redis.url must be required,"),
        ("url: redis://h?socket_timeout=secret", "must be a number of seconds"),
        ("url: redis://h?db=1&db=2", "the parameter db in redis.url is repeated"),
        ("url: redis://h?secret", "no parameter but db, protocol"),
        ("protocol: 4", "redis.protocol must be 2 or 3"),
        ("ssl.fingerprints: secret", "64 hexadecimal digits"),
        ("ssl.fingerprints: ','", "64 hexadecimal digits"),
        ("ssl.server-name: 'secret:6380'", "must be one host name"),
    ],
)
def test_invalid_value_is_rejected_without_being_quoted(get_load_error, content, expected_message):
    message = get_load_error(f"redis:\n  host: h\n  {content}")
    assert expected_message in message
    assert "secret" not in message


def test_none_in_code_does_not_disable_verification():
    with pytest.raises(ConfigError, match="cert_reqs must be required"):
        Settings(redis={"ssl": {"cert_reqs": None}})
