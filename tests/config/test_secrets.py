import traceback

import pytest

from lockframework.config import Settings, explain_settings, load_settings
from lockframework.errors import ConfigError


@pytest.mark.parametrize("password", ["012345", "no", "1_000", "12:30", "1.10", "1e3", "a#b"])
def test_password_in_file_is_loaded_verbatim(load_config, password):
    assert load_config(f"redis.password: {password}").redis.password.get_secret_value() == password


@pytest.mark.parametrize("password", ["a #b", " x ", "null", "${HOME}", "'q'", "{a: b}"])
@pytest.mark.parametrize("variable", ["PW", "SPRING_REDIS_PASSWORD"])
def test_password_in_variable_is_loaded_verbatim(load_config, set_variables, variable, password):
    set_variables(**{variable: password})
    assert load_config("spring.redis.password: ${PW}").redis.password.get_secret_value() == password


@pytest.mark.parametrize(
    "line",
    [
        "password: @s3cret",
        "password: *s3cret",
        "password: !s3cret",
        "password: {s3cret}",
        "password: [s3cret]",
        "password: 's3cret",
        "password: s3cret: x",
        "password: a${s3cret}b",
        "password: a${S3CRET}b",
        "url: redis://u:a:${S3CRET}@h",
        "url: redis://:a${S3CRET}b@h",
        "password: s3cret\n  password: other",
        "pasword: s3cret",
        "{host: a, password:s3cret}",
        "host: redis://:s3cret@h",
        "url: redis://:s3cret/x@h",
        "url: redis://u:1#s3cret@h",
        "url: redis://u:1?s3cret@h",
        "url: http://:s3cret@h",
        "cluster.nodes: s3cret@h:1",
        "sentinel.password: s3cret",
        "ssl: {cert-file: c, key-file: '-----BEGIN PRIVATE KEY----- s3cret'}",
    ],
)
def test_load_error_traceback_omits_password(write_config, line):
    write_config(f"spring.redis:\n  {line}\n")
    with pytest.raises(ConfigError) as exc_info:
        load_settings()
    assert "s3cret" not in "".join(traceback.format_exception(exc_info.value)).lower()


@pytest.mark.parametrize("url", ["${UNSET}", "redis://:${UNSET}@h", "redis://:s3cret@h-${UNSET}:1"])
def test_url_error_names_unresolved_placeholder_outside_password_text(get_load_error, url):
    assert "needs ${UNSET}" in get_load_error(f"spring.redis.url: {url}")


def test_settings_constructor_traceback_omits_password():
    redis = {"sentinel": {"password": "s3cret"}}
    with pytest.raises(ConfigError) as exc_info:
        Settings(redis=redis)
    assert "s3cret" not in "".join(traceback.format_exception(exc_info.value))


def test_explain_settings_reports_sources_and_masks_secrets(write_config, set_variables):
    set_variables(LOCK_TTL="1500ms", MASTER="m")
    write_config("""\
        spring.redis:
          url: redis://:s3cret@h
          ssl.key-password: s3cret
          sentinel: {master: "${MASTER}", nodes: ["a:1", "[::1]:2"], password: s3cret}
        lock.policies: {"\\e_*": {wait: forever}}
    """)
    rows = {key: (value, source) for key, value, source in explain_settings()}
    assert "s3cret" not in f"{rows} {load_settings()!r} {load_settings().model_dump_json()}"
    assert rows["redis.password"] == ("**********", "application.yml:2")
    assert rows["redis.sentinel.master"] == ("m", "application.yml:4 via $MASTER")
    assert rows["redis.sentinel.nodes"] == ("a:1,[::1]:2", "application.yml:4")
    assert rows["redis.pool.max-wait"] == ("5s", "default")
    assert rows["lock.ttl"] == ("1500ms", "environment variable LOCK_TTL")
    assert rows["lock.policies[\\x1b_*].wait"] == ("forever", "application.yml:5")
    assert rows["lock.policies[\\x1b_*].ttl"] == ("1500ms", "lock.ttl")
