"""Parses Java .properties files.

The encoding is ISO-8859-1, a repeated key overrides the earlier one, and `#---` starts a document.
"""

import codecs
import re
from pathlib import Path

import javaproperties

from lockframework.config.document import Document, Property
from lockframework.errors import ConfigError

MAX_RESCANNED_BYTES = 20_000_000


def parse_properties(content: bytes, path: Path) -> list[Document]:
    """Return the documents in `content`, which was read from `path`."""
    if b"\0" in content:
        raise ConfigError(f"{path}: is UTF-16 or binary: save it as ISO-8859-1, as Java reads it")
    _reject_excessive_continuation_lines(content, path)
    parts: list[dict[str, Property]] = [{}]
    line_number = 1
    try:
        for element in javaproperties.parse(content.removeprefix(codecs.BOM_UTF8)):
            if isinstance(element, javaproperties.KeyValue):
                prop = Property(element.key, element.value or None, f"{path}:{line_number}")
                deferred_error = _find_deferred_error(prop, element.source)
                parts[-1][prop.key] = prop._replace(deferred_error=deferred_error)
            elif element.source.rstrip() in ("#---", "!---"):
                parts.append({})
            line_number += element.source.count("\n") or 1
    except javaproperties.InvalidUEscapeError:
        raise ConfigError(
            f"{path}:{line_number}: \\u needs four hex digits; write a plain backslash as \\\\"
        ) from None
    # In application*.properties, an unprefixed "host" or "port" does not refer to Redis.
    is_jedis_file = not path.name.startswith("application")
    return [Document(part.values(), allows_unprefixed_keys=is_jedis_file) for part in parts]


def _reject_excessive_continuation_lines(content: bytes, path: Path) -> None:
    """Limit the parsing time: javaproperties rescans a value for each of its continuation lines."""
    value_length = rescanned_bytes = 0
    for line_number, line in enumerate(content.splitlines(), 1):
        value_length = value_length + len(line) if line.endswith(b"\\") else 0
        rescanned_bytes += value_length
        if rescanned_bytes > MAX_RESCANNED_BYTES:
            raise ConfigError(f"{path}:{line_number}: too many lines continue with \\: join them")


def _find_deferred_error(prop: Property, raw_text: str) -> str:
    """Return an error for text that Java accepts but reads differently than intended, or ""."""
    if re.search("[\xc2-\xf4][\x80-\xbf]", raw_text):
        return "has UTF-8 text, but .properties files are ISO-8859-1: write it as \\uXXXX escapes"
    has_quotes_or_comment = re.search(r"""^(["']).*\1$|\s#""", prop.text)
    is_password = prop.key.lower().endswith("password")
    if has_quotes_or_comment and not is_password and "${" not in prop.text:
        return "has quotes or a comment, which .properties files make part of the value: drop them"
    return ""
