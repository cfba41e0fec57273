"""Merges files, profiles and environment variables, and validates the result as `Settings`."""

import os
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from lockframework.config.document import Environment, Property
from lockframework.config.error_messages import describe_first_error
from lockframework.config.files import ConfigFiles
from lockframework.config.key_binding import (
    NOT_SCALAR_MESSAGE,
    SERVER_FIELDS,
    FieldPath,
    ResolvedProperties,
    bind_lock_properties,
    bind_redis_properties,
)
from lockframework.config.placeholders import PlaceholderResolver
from lockframework.config.profiles import read_active_documents
from lockframework.config.settings import (
    CLIENT_SETTING_NAMES,
    LockSettings,
    RedisSettings,
    Settings,
)
from lockframework.config.ssl_bundle import expand_ssl_bundle
from lockframework.config.url import expand_redis_url
from lockframework.errors import ConfigError
from lockframework.util.log import logger

ConfigPath = str | os.PathLike[str] | None
_SectionT = TypeVar("_SectionT", bound=BaseModel)

_URL_FIELD = ("redis", "url")
_SSL_BUNDLE_FIELD = ("redis", "ssl", "bundle")
_PROTOCOL_FIELD = ("redis", "protocol")
# Some applications have a `protocol` key of their own, from which they build a URL.
_URL_SCHEME_REGEX = re.compile(r"(rediss?|tcp|tls|ssl|unix)(://)?", re.IGNORECASE)


def load_settings(path: ConfigPath = None, profiles: Sequence[str] = ()) -> Settings:
    """Load the settings from Spring-style configuration files and environment variables.

    A profile file overrides a base file, and an environment variable overrides both.

    Args:
        path: A YAML or `.properties` file, or a directory that contains `application.*` files.
            Defaults to the variable `LOCKFRAMEWORK_CONFIG`, or else to `./` and `./config/`.
        profiles: The profiles to activate, in increasing order of precedence. If not empty,
            they replace `spring.profiles.active` and `SPRING_PROFILES_ACTIVE`.

    Returns:
        The validated, immutable settings.

    Raises:
        ConfigError: A file cannot be read or parsed, a key or value is invalid, or no source has
            a Redis setting.
    """
    return build_settings(resolve_properties(path, profiles))


def resolve_properties(path: ConfigPath, profiles: Sequence[str]) -> ResolvedProperties:
    """Return the effective property of each setting. Settings that use a default are omitted."""
    environment = Environment(os.environ)
    files = ConfigFiles(path or environment.variables.get("LOCKFRAMEWORK_CONFIG") or None)
    requested_profiles = [profiles] if isinstance(profiles, str) else list(profiles)
    documents = read_active_documents(files, requested_profiles, environment)
    resolver = PlaceholderResolver(documents, environment.variables)

    bound = bind_redis_properties(documents, environment)
    url_override = environment.get_properties("lockframework.redis.url")
    if any(prop.text for prop in url_override):
        bound = {field: bound[field] for field in bound if field[1] in CLIENT_SETTING_NAMES}
        bound[_URL_FIELD] = url_override
    if not bound:
        raise ConfigError(
            f"No Redis settings in {files}, or in the environment. "
            "Set spring.data.redis.host there, or the variable LOCKFRAMEWORK_REDIS_URL"
        )
    url_properties: ResolvedProperties = {}
    if _URL_FIELD in bound:
        url = _merge_duplicate_properties(_URL_FIELD, bound.pop(_URL_FIELD), resolver)
        if url.text:
            url_properties = expand_redis_url(url)
    bound |= bind_lock_properties(documents, environment)
    resolved = url_properties | {
        field: _merge_duplicate_properties(field, properties, resolver)
        for field, properties in bound.items()
        if field not in url_properties
    }
    resolved = _remove_blank_properties(resolved)
    if _PROTOCOL_FIELD in resolved and _URL_SCHEME_REGEX.fullmatch(resolved[_PROTOCOL_FIELD].text):
        del resolved[_PROTOCOL_FIELD]
    if _SSL_BUNDLE_FIELD in resolved:
        resolved = expand_ssl_bundle(resolved.pop(_SSL_BUNDLE_FIELD), resolved, resolver) | resolved
    if SERVER_FIELDS.isdisjoint(resolved):
        logger.warning(
            "No Redis host is set in %s: using localhost, so locks do not exclude other hosts",
            files,
        )
    return resolved


def build_settings(resolved: ResolvedProperties) -> Settings:
    """Validate the properties. An error names the source and key of the invalid property."""
    values: dict[str, Any] = {"redis": {}, "lock": {}}
    for (*parent_names, name), prop in resolved.items():
        parent = values
        for parent_name in parent_names:
            parent = parent.setdefault(parent_name, {})
        text = prop.value if name.endswith("password") else prop.text
        parent[name] = {} if parent_names == ["lock", "policies"] else text

    def validate_section(section_name: str, model: type[_SectionT]) -> _SectionT:
        try:
            return model.model_validate(values[section_name])
        except ValidationError as error:
            relative_path, problem = describe_first_error(error)
            field = (section_name, *relative_path)
            raise _create_property_error(resolved, field, problem) from None

    return Settings(
        redis=validate_section("redis", RedisSettings), lock=validate_section("lock", LockSettings)
    )


def _create_property_error(
    resolved: ResolvedProperties, field: FieldPath, problem: str
) -> ConfigError:
    """Attribute `problem` to the property of `field`, or to a sibling if `field` is unset."""
    if field in resolved:
        return resolved[field].create_error(problem)
    sibling = next(prop for other_field, prop in resolved.items() if other_field[:-1] == field[:-1])
    return sibling.create_error(f"is set, but {'.'.join(field[1:])} {problem}")


def _remove_blank_properties(resolved: ResolvedProperties) -> ResolvedProperties:
    # An empty policy is kept: it labels metrics, and takes precedence over less specific patterns.
    policies = {field[:3]: prop for field, prop in resolved.items() if field[1] == "policies"}
    return policies | {
        field: prop for field, prop in resolved.items() if not _is_blank(field, prop)
    }


def _is_blank(field: FieldPath, prop: Property) -> bool:
    # `prefix: ""` requests no prefix. It must fail validation, because the default prefix would
    # lock different Redis keys.
    return prop.value is None if field == ("lock", "prefix") else not prop.text


def _merge_duplicate_properties(
    field: FieldPath, properties: list[Property], resolver: PlaceholderResolver
) -> Property:
    """Merge the list items or repeated keys that one document has for `field` into one property."""
    items_by_index: dict[int, Property] = {}
    for prop in map(resolver.resolve_property, properties):
        index_match = re.search(r"[\[_](\d{1,9})[\]_]?$", prop.key)
        if index_match and prop.text and field[-1] not in ("nodes", "fingerprints"):
            raise prop.create_error(NOT_SCALAR_MESSAGE)
        index = int(index_match[1]) if index_match else 0
        previous = items_by_index.setdefault(index, prop)
        if prop.text:
            # Which of two values a Java application uses is unknown, so a conflict is an error.
            # Pool settings are exempt, because they do not affect mutual exclusion.
            if previous.text not in ("", prop.text) and field[1] != "pool":
                raise prop.create_error(
                    f"disagrees with {previous.key} ({previous.source}): remove one"
                )
            items_by_index[index] = prop
    items = [items_by_index[index] for index in sorted(items_by_index)]
    if len(items) == 1:
        return items[0]
    return items[0]._replace(value=",".join(item.text for item in items))
