"""The `sandbox` command, which runs a program against a temporary Redis server."""

import sys

import typer

from lockframework.cli.options import CommandArgument
from lockframework.cli.supervised_process import SupervisedProcess
from lockframework.embedded_server import EmbeddedServer


def run_in_sandbox(context: typer.Context, command: CommandArgument) -> None:
    """Run a command against a private, temporary Redis server.

    The command receives the server's URL in LOCKFRAMEWORK_REDIS_URL, which replaces any configured
    connection.
    """
    config_path, profiles = context.obj
    variables = {}
    if config_path:
        variables["LOCKFRAMEWORK_CONFIG"] = str(config_path.absolute())
    if profiles:
        variables["SPRING_PROFILES_ACTIVE"] = ",".join(profiles)
    process = SupervisedProcess(command, grace_period=5)
    with EmbeddedServer() as server:
        sys.exit(process.run_command(variables | {"LOCKFRAMEWORK_REDIS_URL": server.url}))
