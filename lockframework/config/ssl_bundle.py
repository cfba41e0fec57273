"""Expands a Spring SSL bundle into the equivalent `redis.ssl` properties."""

import re

from lockframework.config.document import Property
from lockframework.config.key_binding import ResolvedProperties
from lockframework.config.placeholders import PlaceholderResolver

_ENABLED_FIELD = ("redis", "ssl", "enabled")
_BUNDLE_KEY_BY_FIELD_NAME = {
    "ca_file": "truststore.certificate",
    "cert_file": "keystore.certificate",
    "key_file": "keystore.private-key",
    "key_password": "keystore.private-key-password",
}


def expand_ssl_bundle(
    bundle: Property, resolved: ResolvedProperties, resolver: PlaceholderResolver
) -> ResolvedProperties:
    """Return the bundle's properties that `resolved` does not set.

    A bundle enables TLS, unless `ssl.enabled` is false.
    """
    if _ENABLED_FIELD in resolved and resolved[_ENABLED_FIELD].text.lower() == "false":
        return {}
    bundle_properties: ResolvedProperties = {_ENABLED_FIELD: bundle._replace(value="true")}
    for field_name, bundle_key in _BUNDLE_KEY_BY_FIELD_NAME.items():
        field = ("redis", "ssl", field_name)
        candidates = [
            prop
            for document in resolver.documents
            for prop in document.get_properties(f"spring.ssl.bundle.pem.{bundle.text}.{bundle_key}")
        ]
        if not candidates or field in resolved:
            continue
        if (prop := resolver.resolve_property(candidates[-1])).text:
            is_path = field_name.endswith("file")
            bundle_properties[field] = _convert_to_file_path(prop, field_name) if is_path else prop
    all_properties = bundle_properties | resolved
    if not any(("redis", "ssl", name) in all_properties for name in _BUNDLE_KEY_BY_FIELD_NAME):
        raise bundle.create_error(
            "names no PEM bundle, and Java keystores can't be read: add ssl.ca-file beside it, "
            "with ssl.cert-file and ssl.key-file for a client certificate"
        )
    return bundle_properties


def _convert_to_file_path(prop: Property, field_name: str) -> Property:
    """Convert a Spring resource location to a path, or raise ConfigError if it is not a file."""
    if prop.text.startswith(("classpath:", "base64:", "-----")):
        redis_key = f"ssl.{field_name.replace('_', '-')}"
        raise prop.create_error(f"is not a file: give its path in the Redis key {redis_key}")
    return prop._replace(value=re.sub(r"^file:(//)?", "", prop.text))
