"""The options and arguments that several commands share."""

import math
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from pydantic import TypeAdapter, ValidationError

from lockframework import LockContainer, Settings, load_settings
from lockframework.config.error_messages import describe_first_error
from lockframework.protocol.keys import encode_name


class GlobalOptions(NamedTuple):
    """The values of `--config` and `--profile`, which every command receives as `context.obj`."""

    config_path: Path | None
    profiles: list[str]


def create_container(context: typer.Context, settings: Settings | None = None) -> LockContainer:
    """Return a container that shuts down when the command ends.

    If `settings` is None, the settings are loaded as the global options specify.
    """
    container: LockContainer = LockContainer(settings=settings or load_settings(*context.obj))
    context.call_on_close(container.shutdown_resources)
    return container


def create_duration_option(value_type: Any, help_text: str) -> object:
    """Return an option that is parsed as a setting of `value_type`, and converted to seconds."""

    def parse_seconds(text: str) -> float:
        try:
            duration: timedelta | None = TypeAdapter(value_type).validate_python(text)
        except ValidationError as error:
            _, problem = describe_first_error(error)
            raise typer.BadParameter(problem) from None
        return math.inf if duration is None else duration.total_seconds()

    return typer.Option(parser=parse_seconds, metavar="TIME", help=help_text, show_default=False)


def _validate_lock_name(name: str) -> str:
    try:
        # An argument in another encoding would map to a different key than other clients use.
        name.encode()
        encode_name(name)
    except UnicodeEncodeError:
        raise typer.BadParameter("a lock name must be valid UTF-8") from None
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return name


NameArgument = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="The lock name, without the prefix.", callback=_validate_lock_name
    ),
]
PatternArgument = Annotated[
    str, typer.Argument(metavar="PATTERN", help="The lock names to match. * is the only wildcard.")
]
CommandArgument = Annotated[list[str], typer.Argument(metavar="CMD", help="The command, after --.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
