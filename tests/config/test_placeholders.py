import pytest


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${SET}", "variable"),
        ("${UNSET:a:b}", "a:b"),
        ("x${EMPTY:default}", "x"),
        ("${UNSET:${ALSO_UNSET:${SET}}}", "variable"),
        ("${SET:${UNSET}}", "variable"),
        ("${app.myName}-${app.my-name}", "shop-shop"),
        ("${app.${UNSET:my-name}}", "shop"),
        ("${app.over-ridden}", "variable"),
        ("${UNSET:{tag}}", "{tag}"),
        ("\\${SET}", "${SET}"),
        ("a$b${c", "a$b${c"),
    ],
)
def test_placeholder_expands_to_variable_property_or_default(
    load_config, set_variables, text, expected
):
    set_variables(SET="variable", EMPTY="", APP_OVERRIDDEN="variable")
    app_yaml = "app: {my-name: '${UNSET:shop}', over-ridden: file}"
    assert (
        load_config(f"{app_yaml}\nredis: {{host: a, username: '{text}'}}").redis.username
        == expected
    )


def test_placeholder_named_after_its_key_is_not_circular(load_config):
    assert load_config("redis.host: ${REDIS_HOST:a}").redis.host == "a"


def test_unresolved_placeholder_error_names_variable(get_load_error):
    assert "yml:1: redis.password needs ${PW}: set that" in get_load_error("redis.password: ${PW}")


def test_circular_placeholder_is_rejected(get_load_error):
    assert "redis.host is circular" in get_load_error("redis.host: ${a}\na: ${b}\nb: ${a}")


def test_invalid_expanded_value_error_names_variable(get_load_error, set_variables):
    set_variables(REDIS_PORT="tcp://10.0.0.1:6379")
    assert "via $REDIS_PORT" in get_load_error(
        "spring.redis: {host: a, port: '${REDIS_PORT:6379}'}"
    )


def test_expansion_over_placeholder_or_character_limit_is_rejected(get_load_error):
    doubling_yaml = "".join(f"v{n}: ${{v{n + 1}:}}${{v{n + 1}:}}\n" for n in range(50))
    assert "over 200 placeholders" in get_load_error(f"redis.host: ${{v0}}\n{doubling_yaml}")
    assert "over 200 placeholders" in get_load_error(f"redis.host: {'${a:' * 1000}{'}' * 1000}")
    assert "characters" in get_load_error(f"redis.host: {'${v}' * 50}\nv: {'x' * 100_000}")
