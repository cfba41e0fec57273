"""Reports the effective value and the source of each setting."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from pydantic import BaseModel

from lockframework.config.error_messages import escape_unprintable
from lockframework.config.key_binding import FieldPath, ResolvedProperties
from lockframework.config.loading import ConfigPath, build_settings, resolve_properties

_NONE_TEXT_BY_FIELD_NAME = {
    "wait": "forever",
    "max_wait": "forever",
    "max_hold": "no limit",
    "max_active": "no limit",
    "connect_timeout": "same as timeout",
}


class Explanation(NamedTuple):
    """The effective value and the source of one setting, as printable text.

    Attributes:
        key: The dotted key, such as `redis.pool.max-wait` or `lock.policies[order:*].ttl`.
        value: The value. A duration includes its unit, and a secret is replaced with asterisks.
        source: The origin of the value: a file and line such as `application.yml:12`,
            `environment variable LOCK_TTL`, `default`, or the key that a policy inherits from.
    """

    key: str
    value: str
    source: str


def explain_settings(path: ConfigPath = None, profiles: Sequence[str] = ()) -> list[Explanation]:
    """Return the value and the source of each setting that `load_settings` would load.

    Args:
        path: The configuration file or directory, as for `load_settings`.
        profiles: The profiles to activate, as for `load_settings`.

    Returns:
        One row per setting, including those that use their default. Secrets are masked.

    Raises:
        ConfigError: The configuration cannot be loaded, as for `load_settings`.
    """
    return explain_properties(resolve_properties(path, profiles))


def explain_properties(resolved: ResolvedProperties) -> list[Explanation]:
    """Return one row for each field of the settings that are built from `resolved`."""
    rows = []
    for field, value in _iterate_leaf_fields((), build_settings(resolved)):
        key, source = ".".join(field).replace("_", "-"), "default"
        if field[1] == "policies":
            policy_key = field[3].replace("_", "-")
            key, source = f"lock.policies[{field[2]}].{policy_key}", f"lock.{policy_key}"
        if field in resolved:
            source = resolved[field].source
        value_text = _format_value(field[-1], value)
        rows.append(Explanation(*map(escape_unprintable, (key, value_text, source))))
    return rows


def _iterate_leaf_fields(field: FieldPath, value: object) -> Iterator[tuple[FieldPath, object]]:
    if isinstance(value, BaseModel | dict):
        for name, child in dict(value).items():
            yield from _iterate_leaf_fields((*field, name), child)
    else:
        yield field, value


def _format_value(field_name: str, value: object) -> str:
    match value:
        case None:
            return _NONE_TEXT_BY_FIELD_NAME.get(field_name, "not set")
        case bool():
            return str(value).lower()
        case timedelta() if value.microseconds:
            return f"{value / timedelta(milliseconds=1):.14g}ms"
        case timedelta():
            return f"{value.total_seconds():.0f}s"
        case tuple():
            return ",".join(map(str, value))
    return str(value)  # A SecretStr formats as asterisks.
