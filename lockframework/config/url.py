"""Expands a Redis URL into the equivalent `redis` properties."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from lockframework.config.document import Property
from lockframework.config.key_binding import FieldPath, ResolvedProperties

_INVALID_URL_MESSAGE = (
    "must look like redis://user:password@host:6379/0, rediss://... or unix:///path?db=0, "
    "with any @ / ? # or % in the password percent-encoded"
)
# The parameters have redis-py's names. It has no equivalent of the last two.
_FIELD_BY_PARAMETER: dict[str, FieldPath] = {
    "db": ("database",),
    "protocol": ("protocol",),
    "client_name": ("client_name",),
    "socket_timeout": ("timeout",),
    "socket_connect_timeout": ("connect_timeout",),
    "ssl_cert_reqs": ("ssl", "cert_reqs"),
    "ssl_check_hostname": ("ssl", "check_hostname"),
    "ssl_ca_certs": ("ssl", "ca_file"),
    "ssl_certfile": ("ssl", "cert_file"),
    "ssl_keyfile": ("ssl", "key_file"),
    "ssl_password": ("ssl", "key_password"),
    "ssl_server_name": ("ssl", "server_name"),
    "ssl_fingerprints": ("ssl", "fingerprints"),
}


def expand_redis_url(url: Property) -> ResolvedProperties:
    """Return the properties that `url` overrides.

    The address and the credentials are always included, and are blank if the URL omits them. The
    other settings are included only if the URL specifies them.
    """
    try:
        parts = urlsplit(url.text)
        port = parts.port
        unquote(parts.netloc, errors="strict")  # An unescaped % would corrupt the password.
    except ValueError:
        # The message of the original exception may contain the password.
        raise url.create_error(_INVALID_URL_MESSAGE) from None
    is_unix_socket = parts.scheme == "unix"
    if is_unix_socket:
        has_valid_address = bool(parts.path) and not parts.hostname
    else:
        has_valid_address = parts.scheme in ("redis", "rediss") and bool(parts.hostname)
    if not has_valid_address or parts.fragment:
        raise url.create_error(_INVALID_URL_MESSAGE)
    query_properties = _expand_query(url, parts.query)
    username, password = parts.username, parts.password
    if password is None:  # As in Spring, redis://secret@host specifies a password.
        username, password = None, username
    values: dict[FieldPath, str | None] = {
        ("host",): parts.hostname,
        ("port",): None if port is None else str(port),
        ("unix_socket",): unquote(parts.path) if is_unix_socket else None,
        ("username",): username and unquote(username),
        ("password",): password and unquote(password),
    }
    if database := "" if is_unix_socket else parts.path.strip("/"):
        if ("redis", "database") in query_properties:  # Clients disagree on which has precedence.
            raise url.create_error("names a database in its path and in ?db=: remove one")
        values["database",] = database
    if parts.scheme == "rediss":
        values["ssl", "enabled"] = "true"
    return query_properties | {
        ("redis", *field): Property(f"the {field[0]} in {url.key}", value, url.source)
        for field, value in values.items()
    }


def _expand_query(url: Property, query: str) -> ResolvedProperties:
    properties: ResolvedProperties = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in _FIELD_BY_PARAMETER:  # The name may be part of an unescaped password.
            raise url.create_error(
                f"{_INVALID_URL_MESSAGE}, and no parameter but {', '.join(_FIELD_BY_PARAMETER)}"
            )
        field = ("redis", *_FIELD_BY_PARAMETER[name])
        prop = Property(f"the parameter {name} in {url.key}", value, url.source)
        if field in properties:
            raise prop.create_error("is repeated: remove one")
        if prop.text:
            properties[field] = _add_duration_unit(prop) if name.endswith("timeout") else prop
    return properties


def _add_duration_unit(prop: Property) -> Property:
    """Convert redis-py's seconds, because a Redis key without a unit means milliseconds."""
    if not re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", prop.text):
        raise prop.create_error("must be a number of seconds, as in 5 or 0.5")
    return prop._replace(value=f"{round(float(prop.text) * 1e6)}us")
