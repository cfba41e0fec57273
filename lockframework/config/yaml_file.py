"""Parses YAML files into flat properties.

Scalars remain strings, because YAML's implicit typing corrupts values such as 012345, 1.10 and no.
"""

from collections.abc import Iterator
from pathlib import Path

import yaml

from lockframework.config.document import Document, Property
from lockframework.errors import ConfigError

MAX_NESTING_DEPTH = 64
MAX_ENTRY_COUNT = 100_000

_NULL_SCALARS = {"", "~", "null", "Null", "NULL"}


def parse_yaml(content: bytes, path: Path) -> list[Document]:
    """Return the documents in `content`, which was read from `path`."""
    try:
        _YamlFlattener(path).check_limits(content)
        flattener = _YamlFlattener(path)
        roots = yaml.compose_all(content, yaml.CBaseLoader)
        return [Document(flattener.flatten_node("", root, root, 0)) for root in roots]
    except yaml.reader.ReaderError as error:
        line_number = content.count(b"\n", 0, error.position) + 1
        raise ConfigError(
            f"{path}:{line_number}: {error.reason}: save the file as UTF-8 text"
        ) from None
    except yaml.MarkedYAMLError as error:
        # str(error) is not used, because it quotes the line, which may contain a password.
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(
            f"{path}:{line_number}: not valid YAML ({error.problem}). Indent with spaces, put a "
            "space after each colon, and quote a key or value that starts with a symbol such as "
            "@ or *"
        ) from None


class _YamlFlattener:
    """Converts the nodes of one file to properties, and limits the expansion of aliases."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entry_count = 0.0

    def check_limits(self, content: bytes) -> None:
        """Check the limits before composing, which recurses in C and can crash on deep nesting."""
        depth = 0
        for event in yaml.parse(content, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            # An entry consists of two nodes: a key and a value.
            self._count_entries(isinstance(event, yaml.NodeEvent) / 2, depth)

    def flatten_node(
        self, key: str, node: yaml.Node, source_node: yaml.Node, depth: int
    ) -> Iterator[Property]:
        """Yield a property for each leaf of `node`. `source_node` provides the line number."""
        # A long key counts as several entries, because the key of every child contains a copy.
        self._count_entries(1 + len(key) // 200, depth)
        source = f"{self._path}:{source_node.start_mark.line + 1}"
        # Without quotes, !secret is a tag and {{host}} is a mapping whose key is a mapping. Such a
        # node becomes this property, which is an error under a setting and is ignored elsewhere.
        unsupported_property = Property(f"{key}.?", "?", source)
        if isinstance(node, yaml.ScalarNode) and not node.tag.startswith("tag:yaml.org,2002:"):
            yield unsupported_property
        elif isinstance(node, yaml.MappingNode) and node.value:
            for key_node, value_node in self._get_merged_entries(node, depth):
                if isinstance(key_node, yaml.ScalarNode):
                    child_key = f"{key}.{key_node.value}" if key else key_node.value
                    yield from self.flatten_node(child_key, value_node, key_node, depth + 1)
                else:
                    yield unsupported_property
        elif isinstance(node, yaml.SequenceNode) and node.value:
            for index, item in enumerate(node.value):
                yield from self.flatten_node(f"{key}[{index}]", item, item, depth + 1)
        else:
            is_null = not isinstance(node, yaml.ScalarNode) or (
                not node.style and node.value in _NULL_SCALARS
            )
            yield Property(key, None if is_null else node.value, source)

    def _get_merged_entries(self, node: yaml.Node, depth: int) -> list[tuple[yaml.Node, yaml.Node]]:
        """Return the entries of a mapping, and those merged with << that it does not override."""
        self._count_entries(1, depth)
        entries = [(key, value) for key, value in node.value if key.value != "<<"]
        for merge_node in (value for key, value in node.value if key.value == "<<"):
            is_sequence = isinstance(merge_node, yaml.SequenceNode)
            for mapping in merge_node.value if is_sequence else [merge_node]:
                if not isinstance(mapping, yaml.MappingNode):
                    line_number = mapping.start_mark.line + 1
                    raise ConfigError(f"{self._path}:{line_number}: << can only merge a mapping")
                self._count_entries(len(entries) + len(mapping.value), depth)
                defined_keys = {key.value for key, _ in entries if isinstance(key, yaml.ScalarNode)}
                entries += [
                    (key, value)
                    for key, value in self._get_merged_entries(mapping, depth + 1)
                    if isinstance(key, yaml.ScalarNode) and key.value not in defined_keys
                ]
        return entries

    def _count_entries(self, entry_count: float, depth: int) -> None:
        """Add to the total, and raise ConfigError if the total or `depth` exceeds its limit."""
        self._entry_count += entry_count
        if depth > MAX_NESTING_DEPTH:
            raise ConfigError(
                f"{self._path}: nests over {MAX_NESTING_DEPTH} levels, or an alias contains itself"
            )
        if self._entry_count > MAX_ENTRY_COUNT:
            raise ConfigError(
                f"{self._path}: expands to over {MAX_ENTRY_COUNT:,} entries, counting aliases: "
                "move the Redis and lock settings to a file of their own"
            )
