"""Definitions that the JSON reader and writer share.

Jackson's default typing stores a value as a type wrapper: `["java.class.Name", payload]`.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

# Type wrappers double the nesting depth of the text, and pydantic's parser accepts 200 levels.
MAX_DEPTH = 64
MAX_DEPTH_MESSAGE = f"the value is nested more than {MAX_DEPTH} levels deep"
MAX_DIGITS = 4300  # Python has the same limit for conversions between int and str.

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)

# Only Java's naming convention distinguishes a type wrapper from a plain two-element array such as
# ["example.com", 443]. The second alternative matches array classes: "[B", "[Lcom.example.Order;".
CLASS_NAME_PATTERN = re.compile(r"(?:[a-z_]\w*+\.)++[A-Z][\w$]*+|\[++(?:[BCDFIJSZ]|L[\w.$]++;)")


def parse_bounded_decimal(number: Any) -> Decimal:
    """Return `number` as a Decimal, or raise ValueError if it is not finite or is out of range.

    Without the bound, converting text as short as 1e999999999 to an int or a date would take hours.
    """
    decimal = Decimal(number)
    if not decimal.is_finite() or abs(decimal.adjusted()) >= MAX_DIGITS:
        raise ValueError(
            f"a number must be finite, and start within {MAX_DIGITS} digits of its decimal point"
        )
    return decimal
