import pytest

from lockframework.config import load_settings
from lockframework.errors import ConfigError


def load_redis_host(*arguments, **options):
    return load_settings(*arguments, **options).redis.host


def test_later_file_overrides_earlier_files(write_config, set_variables):
    set_variables(SPRING_PROFILES_ACTIVE="one, two")
    file_names = [
        "application.yaml",
        "application.yml",
        "application.properties",
        "config/application.yml",
        "application-one.yml",
        "config/application-one.yml",
        "application-two.properties",
    ]
    write_config("redis.port: 7\nredis.host: first", file_names[0])
    for index, file_name in enumerate(file_names[1:]):
        write_config(f"redis.host: h{index}", file_name)
        assert load_redis_host() == f"h{index}"
    assert load_settings().redis.port == 7


def test_profile_precedence_is_argument_then_variable_then_file(write_config, set_variables):
    write_config("spring.profiles.active: ${STAGE:dev}")
    for profile in ("dev", "test", "prod"):
        write_config(f"redis.host: {profile}", f"application-{profile}.yml")
    assert load_redis_host() == "dev"
    set_variables(SPRING_PROFILES_ACTIVE="test")
    assert load_redis_host() == "test"
    assert load_redis_host(profiles=["prod"]) == load_redis_host(profiles="prod") == "prod"


def test_location_precedence_is_path_then_variable_then_default(write_config, set_variables):
    write_config("redis.host: searched")
    write_config("redis.host: named", "etc/shop.yml")
    write_config("redis.host: prod", "etc/shop-prod.yaml")
    set_variables(LOCKFRAMEWORK_CONFIG="etc/shop.yml")
    assert (load_redis_host(), load_redis_host(profiles=["prod"]), load_redis_host(".")) == (
        "named",
        "prod",
        "searched",
    )


def test_missing_file_is_rejected_even_with_url_variable(set_variables):
    set_variables(LOCKFRAMEWORK_REDIS_URL="redis://a")
    with pytest.raises(ConfigError, match=r"nowhere\.yml: No such file"):
        load_settings("nowhere.yml")


def test_default_included_and_grouped_profiles_are_activated(write_config):
    write_config("spring.profiles: {group: {prod: [db, prod]}}")
    write_config("redis.host: fallback", "application-default.yml")
    write_config("redis.host: db", "application-db.yml")
    write_config("redis: {host: common, port: 7}", "application-common.yml")
    assert (load_redis_host(), load_redis_host(profiles=["prod"])) == ("fallback", "db")
    write_config("spring.profiles: {include: common, active: db}")
    assert (load_redis_host(), load_settings().redis.port) == ("db", 7)


@pytest.mark.parametrize("key", ["spring.config.activate.on-profile", "spring.profiles"])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("a", "yes"),
        ("c", "no"),
        ("c, b", "yes"),
        ("[c, b]", "yes"),
        ("'!a'", "no"),
        ("a & b & c", "no"),
        ("a & (c | !d)", "yes"),
    ],
)
def test_document_applies_only_if_profile_condition_is_true(load_config, key, condition, expected):
    text = f"redis.host: no\n---\n{key}: {condition}\nredis.host: yes\n---\n"
    assert load_config(text, profiles=["a", "b"]).redis.host == expected


@pytest.mark.parametrize("condition", ["a & b | c", "(a", "a)", "a b", "a &", "!", "(" * 999])
def test_malformed_profile_condition_is_rejected(get_load_error, condition):
    assert "yml:1: spring.profiles " in get_load_error(f"spring.profiles: '{condition}'")


def test_kubernetes_document_applies_only_on_kubernetes(write_config, set_variables):
    write_config(
        "redis.host: a\n---\nspring.config.activate.on-cloud-platform: kubernetes\nredis.host: b"
    )
    assert load_redis_host() == "a"
    set_variables(KUBERNETES_SERVICE_HOST="10.0.0.1")
    assert load_redis_host() == "b"


@pytest.mark.parametrize("name", ["../x", "@profile@"])
def test_invalid_profile_name_is_rejected(get_load_error, name):
    assert "must be profile names" in get_load_error(f"spring.profiles.active: '{name}'")


def test_unknown_profile_and_config_import_log_warnings(load_config, caplog):
    load_config("redis.host: a\nspring.config.import: 'configserver:'", profiles=["prdo"])
    assert "'prdo' has no file" in caplog.text
    assert "application.yml:2: spring.config.import is not followed" in caplog.text
