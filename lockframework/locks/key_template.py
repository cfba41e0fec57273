"""Builds lock names from a call's arguments and a template such as "order:{order.id}"."""

import inspect
import re
from collections.abc import Callable
from string import Formatter
from typing import Any

from dependency_injector.wiring import Provide

_FORMATTER = Formatter()
_MEMORY_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-f]+>")
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class KeyTemplate:
    """A callable that accepts the arguments of `function` and returns the lock name.

    Args:
        template: A `str.format` template whose fields refer to parameters of `function`.
        function: The function that `@locked` decorates.

    Raises:
        ValueError: `template` is malformed, or one of its fields refers to no named parameter.
    """

    def __init__(self, template: str, function: Callable[..., object]) -> None:
        error_prefix = f"@locked({template!r}) on {getattr(function, '__qualname__', function)}"
        parameters = inspect.signature(function).parameters
        self._segments: list[tuple[str, _TemplateField | None]] = []
        for literal_text, field_name, format_spec, conversion in _FORMATTER.parse(template):
            if field_name is None:
                self._segments.append((literal_text, None))
                continue
            parameter = parameters.get(re.split(r"[.\[]", field_name)[0])
            if not parameter or parameter.kind in _VARIADIC_KINDS or "{" in (format_spec or ""):
                valid_names = ", ".join(
                    name for name in parameters if parameters[name].kind not in _VARIADIC_KINDS
                )
                raise ValueError(
                    f"{error_prefix}: {{{field_name}}} names no parameter ({valid_names})"
                )
            parameter_index = list(parameters).index(parameter.name)
            field = _TemplateField(
                field_name, format_spec or "", conversion, parameter, parameter_index, error_prefix
            )
            self._segments.append((literal_text, field))

    def __call__(self, /, *args: object, **kwargs: object) -> str:
        """Return the lock name for a call with these arguments."""
        name = ""
        for literal_text, field in self._segments:
            name += literal_text + field.format_argument(args, kwargs) if field else literal_text
        return name


class _TemplateField:
    """One replacement field of a template.

    The field looks up its own argument, because `Signature.bind` would add about 10% to the time
    of an acquire and release.
    """

    def __init__(
        self,
        field_name: str,
        format_spec: str,
        conversion: str | None,
        parameter: inspect.Parameter,
        parameter_index: int,
        error_prefix: str,
    ) -> None:
        self._field_name = field_name  # Includes attributes and indexes, as in "order.id".
        self._format_spec = format_spec
        self._conversion = conversion
        self._parameter_name = parameter.name
        self._default = parameter.default
        is_keyword_only = parameter.kind is parameter.KEYWORD_ONLY
        self._positional_index = None if is_keyword_only else parameter_index
        self._can_be_keyword = parameter.kind is not parameter.POSITIONAL_ONLY
        self._error_prefix = f"{error_prefix}: {{{field_name}}}"

    def format_argument(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Return the text of this field for a call with `args` and `kwargs`."""
        if self._positional_index is not None and self._positional_index < len(args):
            value = args[self._positional_index]
        elif self._can_be_keyword:
            value = kwargs.get(self._parameter_name, self._default)
        else:
            value = self._default
        if self._field_name != self._parameter_name:
            self._reject_missing_value(value)
            value = _FORMATTER.get_field(self._field_name, (), {self._parameter_name: value})[0]
        if type(value) not in (str, int):
            self._reject_missing_value(value)
            self._reject_process_dependent_text(value)
        if self._conversion:
            value = _FORMATTER.convert_field(value, self._conversion)
        return format(value, self._format_spec)

    def _reject_missing_value(self, value: object) -> None:
        if value is inspect.Parameter.empty:
            raise TypeError(
                f"{self._error_prefix} requires the missing argument {self._parameter_name!r}"
            )
        if value is None:
            raise ValueError(f"{self._error_prefix} is None, which is not valid in a lock name")
        if isinstance(getattr(value, "dependency", value), Provide):  # type: ignore[arg-type]
            raise ValueError(
                f"{self._error_prefix} has not been injected: put @inject above @locked, "
                "and wire the module"
            )

    def _reject_process_dependent_text(self, value: object) -> None:
        """Reject a value whose text differs between processes, which would use different locks."""
        converted = _FORMATTER.convert_field(value, self._conversion)
        is_unordered = isinstance(value, set | frozenset)
        if is_unordered or _MEMORY_ADDRESS_PATTERN.search(format(converted, self._format_spec)):
            raise ValueError(
                f"{self._error_prefix} is a {type(value).__name__}, whose text differs between "
                "processes: use a stable attribute of it, such as its id"
            )
