"""Shows the options of a function in `help()` and `inspect.signature`."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_args, get_type_hints

from lockframework.state.options import DEFAULT_ARGUMENTS

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def expand_options(**other_defaults: object) -> Callable[[FunctionT], FunctionT]:
    """Return a decorator that lists each key of `**options: Unpack[...]` as a keyword parameter.

    Editors expand `Unpack` themselves, but `help()` does not. The function is not wrapped.
    `other_defaults` add to or override DEFAULT_ARGUMENTS.
    """
    defaults = {**DEFAULT_ARGUMENTS, **other_defaults}

    def set_signature(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        *parameters, options = signature.parameters.values()
        (typed_dict,) = get_args(options.annotation)
        parameters += [
            inspect.Parameter(name, options.KEYWORD_ONLY, default=defaults[name], annotation=hint)
            for name, hint in get_type_hints(typed_dict).items()
        ]
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return set_signature
