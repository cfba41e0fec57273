"""Finds and reads the configuration files."""

import os
from collections.abc import Iterator
from pathlib import Path

from lockframework.config.document import Document
from lockframework.errors import ConfigError

MAX_FILE_BYTES = 1024 * 1024

_EXTENSIONS = (".yaml", ".yml", ".properties")  # A later file overrides an earlier one.


class ConfigFiles:
    """The files at `path`, which is a file, a directory, or None for Spring's default locations."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._explicit_file = None
        if path is None:
            self._stems = [Path("application"), Path("config/application")]
        elif os.path.isdir(path):
            self._stems = [Path(path, "application")]
        else:
            self._explicit_file = Path(path)
            self._stems = [self._explicit_file.with_suffix("")]

    def __str__(self) -> str:
        if self._explicit_file:
            return os.path.abspath(self._explicit_file)
        return " or ".join(os.path.abspath(f"{stem}.*") for stem in self._stems)

    def read_base_documents(self) -> list[Document]:
        """Return the documents of the files that have no profile in their name."""
        if self._explicit_file:
            return _read_file(self._explicit_file)
        return list(self._read_existing_files(""))

    def read_profile_documents(self, profile: str) -> list[Document]:
        """Return the documents of the files for `profile`, such as application-prod.yml."""
        return list(self._read_existing_files(f"-{profile}"))

    def _read_existing_files(self, stem_suffix: str) -> Iterator[Document]:
        for stem in self._stems:
            for extension in _EXTENSIONS:
                if os.path.lexists(path := f"{stem}{stem_suffix}{extension}"):
                    yield from _read_file(Path(path))


def _read_file(path: Path) -> list[Document]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"{path.absolute()}: {error.strerror}. Pass the path of a readable .yml or "
            ".properties file, or set LOCKFRAMEWORK_CONFIG to one"
        ) from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(
            f"{path}: is over 1 MiB: move the Redis and lock settings to a file of their own"
        )
    # The imports are lazy, so that a program loads only the parser that it uses.
    if path.suffix.lower() == ".properties":
        from lockframework.config.properties_file import parse_properties

        return parse_properties(content, path)
    from lockframework.config.yaml_file import parse_yaml

    return parse_yaml(content, path)
