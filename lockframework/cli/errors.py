"""Maps the expected errors to a one-line message and an exit status."""

import os
import re

import typer
from redis import exceptions

from lockframework import ConfigError, LockError, LockLost, LockTimeout

REDIS_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)
# These errors are printed without a traceback.
EXPECTED_ERRORS = (typer.TyperException, ConfigError, LockError, *REDIS_ERRORS)


class CommandError(typer.TyperException):
    """Ends a command with a message and an exit status."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_status


def describe_error(error: Exception) -> tuple[str, int]:
    """Return the message and the exit status for one of `EXPECTED_ERRORS`."""
    match error:
        case typer.TyperException():
            message = error.format_message()
            if option_match := re.match(r"No such option\W+(--config|--profile)\b", message):
                message = f"{option_match[1]} goes before the command"
            return message, error.exit_code
        case ConfigError():
            return str(error), os.EX_CONFIG
        case LockTimeout():
            return str(error), os.EX_TEMPFAIL
        case LockLost():
            return str(error), os.EX_SOFTWARE
        case LockError():
            return str(error), os.EX_UNAVAILABLE
    return f"Redis is unavailable: {error}", os.EX_UNAVAILABLE
