"""Represents every configuration source as Spring does: dotted keys with text values."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from lockframework.config.error_messages import escape_unprintable
from lockframework.errors import ConfigError


class Property(NamedTuple):
    """One key and its value, as read from a file or an environment variable.

    Attributes:
        key: The key as the user wrote it.
        value: The unstripped value, or None if the key has no value.
        source: The origin, such as "application.yml:12" or "environment variable LOCK_TTL".
        deferred_error: A problem that is reported only if a setting uses this property.
    """

    key: str
    value: str | None
    source: str
    deferred_error: str = ""

    @property
    def text(self) -> str:
        """The value without surrounding whitespace, or "" if there is no value."""
        return (self.value or "").strip()

    def create_error(self, problem: str) -> ConfigError:
        """Return an error whose message is the source and the key, followed by `problem`."""
        subject = (
            self.source
            if self.source.endswith(f" {self.key}")
            else f"{self.source}: {self.key:.200}"
        )
        return ConfigError(escape_unprintable(f"{subject} {problem}"))


class Document:
    """The properties of one YAML document, one part of a .properties file, or the environment.

    Attributes:
        allows_unprefixed_keys: Whether Redis keys may have no prefix, as in a Jedis file.
    """

    def __init__(
        self, properties: Iterable[Property], *, allows_unprefixed_keys: bool = False
    ) -> None:
        self.allows_unprefixed_keys = allows_unprefixed_keys
        self._properties_by_key: dict[str, list[Property]] = {}
        for prop in properties:
            self._properties_by_key.setdefault(self._get_lookup_key(prop.key), []).append(prop)

    def get_properties(self, key: str) -> list[Property]:
        """Return the properties for every spelling of `key`, including each item of a list."""
        return self._properties_by_key.get(normalize_key(key), [])

    def find_by_prefix(self, prefix: str) -> Iterator[tuple[str, Property]]:
        """Yield each property at or below `prefix`, with its normalized key relative to that."""
        for key, properties in self._properties_by_key.items():
            if not prefix or f"{key}.".startswith(f"{prefix}."):
                relative_key = key.removeprefix(prefix).removeprefix(".")
                yield from ((relative_key, prop) for prop in properties)

    def _get_lookup_key(self, key: str) -> str:
        """Return the normalized key without its list index."""
        return re.sub(r"\[\d+\]$", "", normalize_key(key))


class Environment(Document):
    """The environment variables as a document, in which `_` separates the parts of a key."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        super().__init__(
            Property(name, value, f"environment variable {name}")
            for name, value in self.variables.items()
            # Kubernetes sets REDIS_PORT=tcp://... automatically if a service is named "redis".
            if not (name == "REDIS_PORT" and value.startswith("tcp://"))
        )

    def _get_lookup_key(self, key: str) -> str:
        return normalize_key(re.sub(r"(?<=NODES)_\d+_?$", "", key).replace("_", "."))


def normalize_key(key: str) -> str:
    """Apply Spring's relaxed binding, in which max-active, maxActive and MAX_ACTIVE are equal."""
    return key.lower().replace("-", "").replace("_", "")
