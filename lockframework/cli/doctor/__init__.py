"""The `doctor` command, which prints the settings and checks that Redis is safe for locks."""

from lockframework.cli.doctor.command import run_doctor

__all__ = ["run_doctor"]
