"""Validates the durations that callers pass, and encodes them for Redis."""

import math
from datetime import timedelta

Duration = float | timedelta


def parse_duration(value: Duration, parameter_name: str) -> float:
    """Return `value` in seconds. `parameter_name` appears in the error message."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(
            f"{parameter_name} must be seconds or a timedelta, not {type(value).__name__}"
        )
    if not value >= 0:  # This form also rejects NaN.
        raise ValueError(f"{parameter_name} must be zero or more seconds, not {value}")
    return float(value)


def encode_milliseconds(seconds: float) -> bytes:
    """Return `seconds` as a decimal number of milliseconds, rounded up."""
    return b"%d" % math.ceil(seconds * 1000)
