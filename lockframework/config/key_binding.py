"""Maps configuration keys to settings fields, and rejects misspelled or misplaced keys."""

import difflib
import re
from collections.abc import Iterable, Sequence

from lockframework.config.document import Document, Environment, Property, normalize_key
from lockframework.errors import ConfigError

# The path of a field in Settings, such as ("redis", "pool", "max_active").
FieldPath = tuple[str, ...]
# For each field, all its properties in the document of highest precedence that sets it.
BoundProperties = dict[FieldPath, list[Property]]
# For each field, one property whose placeholders are expanded.
ResolvedProperties = dict[FieldPath, Property]

NOT_SCALAR_MESSAGE = "must be one value: quote it if it starts with {, [ or !"

_SPRING_PREFIXES = ("spring.redis", "spring.data.redis")
_POLICY_KEYS = ("ttl", "wait", "max-hold")
_LOCK_KEYS = (
    *_POLICY_KEYS,
    *("prefix", "replicas", "allow-eviction", "shutdown-grace", "opentelemetry", "json-format"),
)
_SERVER_KEYS = ("host", "url", "unix-socket", "sentinel.master", "sentinel.nodes", "cluster.nodes")
_REDIS_KEYS = (
    *_SERVER_KEYS,
    *("port", "database", "username", "password", "timeout", "connect-timeout", "client-name"),
    *("ssl.enabled", "ssl.bundle", "ssl.ca-file", "ssl.cert-file", "ssl.key-file"),
    *("ssl.key-password", "sentinel.username", "sentinel.password", "protocol"),
    *("ssl.server-name", "ssl.fingerprints", "ssl.cert-reqs", "ssl.check-hostname"),
)
_REDIS_KEY_BY_SPELLING = (
    {key: key for key in _REDIS_KEYS}
    | {"ssl": "ssl.enabled", "ssl.fingerprint": "ssl.fingerprints"}
    | {
        pool_prefix + spelling: f"pool.{key}"
        for pool_prefix in ("pool.", "jedis.pool.", "lettuce.pool.", "")
        for key, jedis_key in (("max-active", "max-total"), ("max-wait", "max-wait-millis"))
        for spelling in (key, jedis_key)
    }
)
# Spring ignores these nonstandard keys, but a Java application's own code may read them.
_REDIS_KEY_BY_SYNONYM = {
    **dict.fromkeys(("ip", "hostname", "address", "addr", "server"), "host"),
    **dict.fromkeys(("pass", "passwd", "pwd", "auth"), "password"),
    **dict.fromkeys(("db", "dbindex"), "database"),
    **dict.fromkeys(("tls", "usessl", "tls.enabled"), "ssl.enabled"),
    "user": "username",
    "nodes": "cluster.nodes",
}
# Matches lock.policies[PATTERN], with PATTERN in group 1, or lock.policies.PATTERN, in group 2.
_POLICY_REGEX = r"(?s)[^.]+\.[^.\[]+(?:\.?\[(.+)\]|\.(.+))"
# Matches a key of a lock section that is nested under spring or redis.
_NESTED_LOCK_REGEX = re.compile(r"(?:spring\.(?:data\.)?)?(?:redis\.(?:\w+\.)*?)?(?<=\.)lock\.(.+)")
# A key is misspelled if this many insertions and deletions, or fewer, turn it into a known key.
_MAX_TYPO_DISTANCE = 2


def _normalize_key_without_dots(key: str) -> str:
    """Also remove dots, because `_` in a variable name represents both a dot and a dash."""
    return normalize_key(key).replace(".", "")


def _parse_field_path(key: str) -> FieldPath:
    return tuple(key.replace("-", "_").split("."))


_NORMALIZED_SPELLINGS = {
    spelling: _normalize_key_without_dots(spelling) for spelling in _REDIS_KEY_BY_SPELLING
}
_REDIS_FIELD_BY_KEY = {
    _NORMALIZED_SPELLINGS[spelling]: _parse_field_path(f"redis.{key}")
    for spelling, key in _REDIS_KEY_BY_SPELLING.items()
}
_LOCK_FIELD_BY_KEY = {
    _normalize_key_without_dots(key): _parse_field_path(f"lock.{key}") for key in _LOCK_KEYS
}
SERVER_FIELDS = {_parse_field_path(f"redis.{key}") for key in _SERVER_KEYS}


def bind_redis_properties(
    documents: Sequence[Document], environment: Environment
) -> BoundProperties:
    """Return the properties of highest precedence for each Redis setting.

    A top-level `redis` section or a `REDIS_*` variable often configures another component, so
    these apply only if the Spring prefixes specify no server.
    """
    spring_keys = _bind_prefixes(documents, _SPRING_PREFIXES)
    spring_variables = _bind_prefixes([environment], _SPRING_PREFIXES)
    if _has_server(spring_keys):
        return spring_keys | spring_variables
    jedis_documents = [document for document in documents if document.allows_unprefixed_keys]
    redis_variables = _bind_prefixes([environment], ["redis"], validate=False)
    for candidates, prefix in ((documents, "redis"), (jedis_documents, "")):
        if _has_server(_bind_prefixes(candidates, [prefix], validate=False)):
            plain_keys = _bind_prefixes(candidates, [prefix])
            return spring_keys | plain_keys | redis_variables | spring_variables
    if _has_server(spring_variables) or (spring_keys and not _has_server(redis_variables)):
        return spring_keys | spring_variables
    plain_keys = _bind_prefixes(jedis_documents, [""]) | _bind_prefixes(documents, ["redis"])
    if plain_keys or _has_server(redis_variables):
        return spring_keys | plain_keys | redis_variables | spring_variables
    return spring_variables


def bind_lock_properties(
    documents: Sequence[Document], environment: Environment
) -> BoundProperties:
    """Return the properties of highest precedence for each lock setting.

    An unknown key under `lock` is an error in a file, and is ignored in the environment.
    """
    bound: BoundProperties = {}
    for document in (*documents, environment):
        document_bound: BoundProperties = {}
        for relative_key, prop in document.find_by_prefix("lock"):
            field = _LOCK_FIELD_BY_KEY.get(_normalize_key_without_dots(relative_key))
            if field is None and document is not environment:
                field = _parse_policy_field(relative_key, prop)
            if field:
                document_bound.setdefault(field, []).append(prop)
        bound |= document_bound
    _reject_nested_lock_section(documents)
    return bound


def _reject_nested_lock_section(documents: Sequence[Document]) -> None:
    """Reject a lock key that is indented under `spring` or `redis` by mistake.

    If a nested `lock.prefix` were ignored, this process would lock different Redis keys.
    """
    has_spring_server = _has_server(_bind_prefixes(documents, _SPRING_PREFIXES, validate=False))
    for document in documents:
        top_level_keys = {
            _get_canonical_lock_key(key) for key, _ in document.find_by_prefix("lock")
        }
        for key, prop in document.find_by_prefix(""):
            match = _NESTED_LOCK_REGEX.match(key)
            if not match or (has_spring_server and key.startswith("redis.")):
                continue
            lock_key = _get_canonical_lock_key(match[1])
            if lock_key and lock_key not in top_level_keys and prop.text:
                raise prop.create_error(
                    f"is not read there: move it to a top-level {lock_key}, or add one"
                )


def _get_canonical_lock_key(relative_key: str) -> str | None:
    """Return the documented spelling, such as lock.max-hold, or None for an unknown key."""
    if re.match(r"policies($|[.\[])", relative_key):
        return "lock.policies"
    field = _LOCK_FIELD_BY_KEY.get(_normalize_key_without_dots(relative_key))
    return ".".join(field).replace("_", "-") if field else None


def _parse_policy_field(relative_key: str, prop: Property) -> FieldPath | None:
    """Return the field of a key under `lock.policies`, or None for an empty section.

    Raises:
        ConfigError: The key is not a valid policy key.
    """
    if not relative_key.startswith(("policies.", "policies[")):
        if relative_key in ("", "policies") and not prop.text:
            return None
        if not relative_key:
            raise prop.create_error("must have keys under it, as in ttl: 30s")
        if relative_key != "policies":
            raise _create_unknown_key_error(prop, relative_key, (*_LOCK_KEYS, "policies"))
    if match := re.fullmatch(rf"{_POLICY_REGEX}\.([^.]+)", prop.key):
        for key in _POLICY_KEYS:
            if normalize_key(match[3]) == normalize_key(key):
                return ("lock", "policies", match[1] or match[2], *_parse_field_path(key))
        if prop.text:
            raise _create_unknown_key_error(prop, match[3], _POLICY_KEYS)
    if not prop.text and (match := re.fullmatch(_POLICY_REGEX, prop.key)):
        return ("lock", "policies", match[1] or match[2])
    raise prop.create_error(
        "must be a quoted pattern with ttl, wait or max-hold under it. In a .properties file, "
        "escape its colons: lock.policies[order\\:*].ttl=10s"
    )


def _create_unknown_key_error(prop: Property, key: str, known_keys: Sequence[str]) -> ConfigError:
    matches = difflib.get_close_matches(key[:100], known_keys, n=1)
    hint = f"did you mean {matches[0]}?" if matches else f"use one of {', '.join(known_keys)}"
    return prop.create_error(f"is not a setting: {hint}")


def _has_server(bound: BoundProperties) -> bool:
    return not SERVER_FIELDS.isdisjoint(bound)


def _bind_prefixes(
    documents: Iterable[Document], prefixes: Sequence[str], *, validate: bool = True
) -> BoundProperties:
    """Bind the Redis keys under `prefixes`. With `validate`, reject keys that look mistaken."""
    bound: BoundProperties = {}
    for document in documents:
        document_bound: BoundProperties = {}
        unknown_properties = []
        for prefix in prefixes:
            for relative_key, prop in document.find_by_prefix(prefix):
                if field := _REDIS_FIELD_BY_KEY.get(_normalize_key_without_dots(relative_key)):
                    document_bound.setdefault(field, []).append(prop)
                else:
                    unknown_properties.append((relative_key, prop))
        if validate:
            for relative_key, prop in unknown_properties:
                if not isinstance(document, Environment):
                    _reject_malformed_key(relative_key, prop, document_bound)
                _reject_misspelled_key(relative_key, prop)
        bound |= document_bound
    return bound


def _reject_misspelled_key(relative_key: str, prop: Property) -> None:
    """Reject a typo such as "hots", which would select the wrong server if it were ignored.

    Any other unknown key belongs to the application.
    """
    key = _normalize_key_without_dots(relative_key)
    for spelling, known_key in _NORMALIZED_SPELLINGS.items():
        if key.rstrip("0123456789") == known_key:
            continue  # A numbered key, such as "database2", is intentional.
        if _is_within_typo_distance(key, known_key):
            raise prop.create_error(f"is not a setting: did you mean {spelling}?")


def _is_within_typo_distance(key: str, known_key: str) -> bool:
    # The two cheap tests avoid most calls to SequenceMatcher, which is slow.
    if abs(len(key) - len(known_key)) > _MAX_TYPO_DISTANCE:
        return False
    if len(set(key) ^ set(known_key)) > _MAX_TYPO_DISTANCE:
        return False
    blocks = difflib.SequenceMatcher(None, key, known_key).get_matching_blocks()
    matching_length = sum(block.size for block in blocks)
    return len(key) + len(known_key) - 2 * matching_length <= _MAX_TYPO_DISTANCE


def _reject_malformed_key(
    relative_key: str, prop: Property, document_bound: BoundProperties
) -> None:
    """Reject a synonym or a syntax mistake that leaves the intended setting unset."""

    def is_unset(key: str) -> bool:
        return _parse_field_path(f"redis.{key}") not in document_bound

    standard_key = _REDIS_KEY_BY_SYNONYM.get(relative_key)
    if standard_key and prop.text and is_unset(standard_key):
        raise prop.create_error(f"is not a setting: add {standard_key} beside it, or rename it")
    is_section = relative_key in ("", "sentinel", "cluster")
    if is_section and prop.text.lower() not in ("", "true", "false"):
        raise prop.create_error("must have keys under it, each with a space after its colon")
    for key in _REDIS_KEYS:
        # The errors name the known key, because the rest of `prop.key` may be a password.
        if relative_key.startswith(f"{normalize_key(key)}:"):
            raise prop._replace(key=key).create_error("needs a space after its colon")
        if relative_key.startswith(f"{normalize_key(key)}.") and is_unset(key):
            raise prop._replace(key=key).create_error(NOT_SCALAR_MESSAGE)
