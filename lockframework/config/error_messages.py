"""Formats the text of configuration errors and of other terminal output."""

from pydantic import ValidationError

_PROBLEM_BY_ERROR_TYPE = {
    "missing": "is missing: add it",
    "extra_forbidden": "is not a setting",
    "int_parsing": "must be a whole number",
    "bool_parsing": "must be true or false",
}


def describe_first_error(error: ValidationError) -> tuple[tuple[str, ...], str]:
    """Return the path of the first invalid field, and the text to print after the field's name."""
    details = error.errors()[0]
    problem = _PROBLEM_BY_ERROR_TYPE.get(details["type"], details["msg"])
    problem = problem.removeprefix("Value error, ").replace("Input should", "must")
    return tuple(map(str, details["loc"])), problem


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character, such as a terminal control code, with its escape."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
