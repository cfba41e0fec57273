"""The `lockframework` command."""

from lockframework.cli.app import main

__all__ = ["main"]
