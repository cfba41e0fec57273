"""Expands ${name:default} placeholders after parsing, only in the values that a setting uses."""

import re
from collections.abc import Iterator, Mapping, Sequence

from lockframework.config.document import Document, Property, normalize_key

MAX_PLACEHOLDERS_PER_VALUE = 200
MAX_EXPANDED_CHARACTERS = 4_000_000  # The limit applies to all values together.


class _Expansion:
    """The state of the expansion of one property.

    Attributes:
        root: The property that is being expanded. Errors name its source and key.
        placeholder_count: The number of placeholders that have been looked up.
        used_variables: The environment variables that supplied a value, each with a `$` prefix.
    """

    def __init__(self, root: Property) -> None:
        self.root = root
        self.placeholder_count = 0
        self.used_variables: list[str] = []


class PlaceholderResolver:
    """Replaces a placeholder with an environment variable, else a property, else its default."""

    def __init__(self, documents: Sequence[Document], variables: Mapping[str, str]) -> None:
        self.documents = documents
        self._variables = variables
        self._expanded_character_count = 0

    def resolve_property(self, prop: Property) -> Property:
        """Return `prop` with its placeholders expanded. A variable's value is never expanded."""
        if prop.deferred_error:
            raise prop.create_error(prop.deferred_error)
        if not prop.value or self._variables.get(prop.key) == prop.value:
            return prop
        expansion = _Expansion(prop)
        value = self._expand_text(prop.value, (normalize_key(prop.key),), expansion)
        source = prop.source
        if expansion.used_variables:
            source += f" via {', '.join(expansion.used_variables)}"
        return Property(prop.key, value, source)

    def _expand_text(self, text: str, parent_keys: tuple[str, ...], expansion: _Expansion) -> str:
        """Expand `text`. `parent_keys` lists the keys being expanded, to detect a cycle."""
        self._count_expanded_characters(len(text), expansion)
        result, offset = "", 0
        for start, end in _find_placeholder_spans(text):
            if text[offset:start].endswith("\\"):
                result += text[offset : start - 1] + text[start:end]
            else:
                value = self._expand_placeholder(text[start + 2 : end - 1], parent_keys, expansion)
                result += text[offset:start] + value
            offset = end
        return result + text[offset:]

    def _expand_placeholder(
        self, body: str, parent_keys: tuple[str, ...], expansion: _Expansion
    ) -> str:
        """Return the value of the placeholder whose text between the braces is `body`."""
        root = expansion.root
        expansion.placeholder_count += 1
        if expansion.placeholder_count > MAX_PLACEHOLDERS_PER_VALUE:
            raise root.create_error(
                f"needs over {MAX_PLACEHOLDERS_PER_VALUE} placeholders: simplify it"
            )
        # A lookup may search every document, so each document counts towards the limit.
        self._count_expanded_characters(len(self.documents), expansion)
        raw_name, default = _split_name_and_default(body)
        name = self._expand_text(raw_name, parent_keys, expansion)
        variable_name = name.upper().replace(".", "_")
        for candidate in (name, variable_name.replace("-", ""), variable_name.replace("-", "_")):
            if candidate in self._variables:
                expansion.used_variables.append(f"${candidate}")
                return self._variables[candidate]
        key = normalize_key(name)
        if key in parent_keys:
            raise root.create_error(f"is circular through ${{{name}}}: give one of them a value")
        for document in reversed(self.documents):
            if items := document.get_properties(name):
                text = ",".join(item.value or "" for item in items)
                return self._expand_text(text, (*parent_keys, key), expansion)
        if default is not None:
            return self._expand_text(default, parent_keys, expansion)
        if _can_be_part_of_password(f"${{{raw_name}}}", root):
            raise root.create_error("has a placeholder with no value: set it, or write ${ as \\${")
        raise root.create_error(
            f"needs ${{{raw_name}}}: set that variable, or give a default as ${{{raw_name}:value}}"
        )

    def _count_expanded_characters(self, character_count: int, expansion: _Expansion) -> None:
        """Add to the total, and raise ConfigError if it exceeds `MAX_EXPANDED_CHARACTERS`."""
        self._expanded_character_count += character_count
        if self._expanded_character_count > MAX_EXPANDED_CHARACTERS:
            raise expansion.root.create_error(
                f"expands to over {MAX_EXPANDED_CHARACTERS:,} characters: simplify it"
            )


def _can_be_part_of_password(placeholder: str, prop: Property) -> bool:
    """Return whether `placeholder` may be literal password text, which no error may quote."""
    key = normalize_key(prop.key)
    if key.endswith("url"):
        credentials, _, address = prop.text.split("://", 1)[-1].rpartition("@")
        if placeholder.isupper() and placeholder not in credentials:
            return False
        return placeholder not in (*credentials.split(":", 1), *re.split("[:/]", address))
    return key.endswith("password") and prop.text != placeholder


def _find_placeholder_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each outermost ${...}. An unclosed placeholder is plain text."""
    start = depth = 0
    for brace in re.finditer(r"\$?\{|\}", text):
        if depth:
            depth += -1 if brace[0] == "}" else 1
            if not depth:
                yield start, brace.end()
        elif brace[0] == "${":
            start, depth = brace.start(), 1


def _split_name_and_default(body: str) -> tuple[str, str | None]:
    """Split `body` at the first colon that is outside braces."""
    depth = 0
    for index, char in enumerate(body):
        depth += (char == "{") - (char == "}")
        if char == ":" and not depth:
            return body[:index], body[index + 1 :]
    return body, None
