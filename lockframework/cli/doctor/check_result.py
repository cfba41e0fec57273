"""The result of one `doctor` check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    """The result of one check. The field names are the keys in the output of `doctor --json`.

    Attributes:
        check: The name of the check.
        status: "problem" if locks fail or are unsafe, or "warning" for an acceptable risk.
        detail: What the check observed.
        fix: How to correct a problem or a warning.
        servers: The addresses of the affected servers, or empty if the result applies to all.
    """

    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None
    servers: tuple[str, ...] = ()
