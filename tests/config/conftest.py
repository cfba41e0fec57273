import os
import textwrap
from pathlib import Path

import pytest

from lockframework.config import load_settings
from lockframework.errors import ConfigError


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Run in an empty directory, without the variables that affect the settings."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.upper().startswith(("SPRING", "REDIS", "LOCK", "KUBERNETES")):
            monkeypatch.delenv(name)


@pytest.fixture
def set_variables(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.fixture
def write_config():
    def write_config(content, file_name="application.yml"):
        path = Path(file_name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if type(content) is bytes else textwrap.dedent(content).encode())
        return path

    return write_config


@pytest.fixture
def load_config(write_config):
    """Return a function that writes a configuration file and loads it."""

    def load_config(content, file_name="application.yml", **options):
        return load_settings(write_config(content, file_name), **options)

    return load_config


@pytest.fixture
def get_load_error(load_config):
    """Return a function that calls `load_config` and returns the message of its ConfigError."""

    def get_load_error(*arguments, **options):
        with pytest.raises(ConfigError) as exc_info:
            load_config(*arguments, **options)
        return str(exc_info.value)

    return get_load_error
