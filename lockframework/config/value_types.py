"""Pydantic types that parse and validate a setting, from text in a file or from a Python object.

No error message includes the value, because a password may have been pasted into any key.
"""

import math
import re
import ssl
from datetime import timedelta
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

_SECONDS_BY_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
# Three decimals are rejected: where the dot is a thousands separator, 5.000ms means five seconds.
_DURATION_REGEX = re.compile(rf"([+-]?\d{{1,18}}(?:\.\d\d?)?) *({'|'.join(_SECONDS_BY_UNIT)})")
_ISO_8601_REGEX = re.compile(r"-?p(?=.)(\d+d)?(t(?=.)(\d+h)?(\d+m)?(\d+(\.\d+)?s)?)?")
_INTEGER_REGEX = re.compile(r"[+-]?\d+")
_MAX_DURATION = timedelta(days=365)


class Address(NamedTuple):
    """The TCP address of a server. `str()` formats it as `host:port`, or `[host]:port` for IPv6.

    Attributes:
        host: The host name or IP address, without brackets.
        port: The TCP port.
    """

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _parse_duration_text(value: object) -> object:
    """Parse a string with a unit. Other values pass to pydantic, which reads numbers as seconds."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if match := _DURATION_REGEX.fullmatch(text):
        return float(match[1]) * _SECONDS_BY_UNIT[match[2]]
    if _ISO_8601_REGEX.fullmatch(text):
        return text.upper()
    if text == "0":
        return 0
    if _INTEGER_REGEX.fullmatch(text):
        raise ValueError("needs a unit, as in 30s or 500ms")
    raise ValueError("must be a number and a unit (ms, s, m, h or d), as in 30s or 1500ms")


def _add_default_millisecond_unit(value: object) -> object:
    is_unitless = isinstance(value, str) and _INTEGER_REGEX.fullmatch(value.strip())
    return f"{value}ms" if is_unitless else value


def _convert_forever_to_none(value: object) -> object:
    return None if value == math.inf or str(value).lower() == "forever" else value


def _convert_negative_to_none(value: int | timedelta | None) -> int | timedelta | None:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    return None if number is None or number < 0 else value


def _convert_blank_to_none(value: object) -> object:
    text = value.get_secret_value() if isinstance(value, SecretStr) else value
    return None if isinstance(text, str) and not text.strip() else value


def _validate_max_duration(value: timedelta) -> timedelta:
    if value > _MAX_DURATION:
        raise ValueError("must be at most 365d")
    return value


def _create_min_duration_validator(minimum_ms: int) -> AfterValidator:
    def validate_min_duration(value: timedelta) -> timedelta:
        if value < timedelta(milliseconds=minimum_ms):
            raise ValueError(f"must be at least {minimum_ms}ms")
        return value

    return AfterValidator(validate_min_duration)


def _parse_host(value: str) -> str:
    host = value.removeprefix("[").removesuffix("]")
    if not re.fullmatch(r"[\w.-]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*(%\w+)?", host):
        raise ValueError("must be one host name or IP address, with no port, quotes or comment")
    return host


def _reject_inline_pem(path: str | None) -> str | None:
    if path and "-----BEGIN" in path:  # Paths appear in messages, and this may be a private key.
        raise ValueError("must be the path of a PEM file, not its text")
    return path


def _parse_addresses(value: object) -> tuple[Address, ...]:
    nodes = value.split(",") if isinstance(value, str) else value
    if not isinstance(nodes, list | tuple):
        raise ValueError("must be a list of host:port")
    addresses = []
    for node in filter(_convert_blank_to_none, nodes):
        text = ":".join(map(str, node)) if isinstance(node, list | tuple) else str(node)
        host, _, port = text.strip().rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError("must be a list of host:port, as in redis-1:6379,redis-2:6379")
        addresses.append(Address(_parse_host(host), int(port)))
    if not addresses:
        raise ValueError("must name at least one host:port")
    return tuple(addresses)


def _parse_replica_count(value: object) -> str | int:
    text = str(value).lower()
    if text != "auto" and not text.isdecimal():
        raise ValueError("must be auto, or how many replicas confirm a grant (0 for none)")
    return text if text == "auto" else int(text)


def _parse_fingerprints(value: object) -> tuple[str, ...] | None:
    if _convert_blank_to_none(value) is None:
        return None
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    # `openssl x509 -fingerprint` prints a label before the digits.
    fingerprints = tuple(
        re.sub(r"^sha256 fingerprint=|[:\s]", "", str(item).strip().lower())
        for item in filter(_convert_blank_to_none, items)
    )
    if not fingerprints or not all(re.fullmatch(r"[0-9a-f]{64}", item) for item in fingerprints):
        raise ValueError("must be SHA-256 fingerprints of 64 hexadecimal digits, colons optional")
    return fingerprints


def _parse_certificate_requirement(value: object) -> str:
    if isinstance(value, ssl.VerifyMode):
        value = value.name
    # None is rejected, because an unset variable in a program must not disable verification.
    text = value.lower().removeprefix("cert_") if isinstance(value, str) else ""
    if text not in ("required", "optional", "none"):
        raise ValueError("must be required, optional or none")
    return text


def _parse_protocol_version(value: object) -> int | None:
    if value is None:
        return None
    if (text := str(value).lower().removeprefix("resp")) not in ("2", "3"):
        raise ValueError("must be 2 or 3")
    return int(text)


Duration = Annotated[
    timedelta, BeforeValidator(_parse_duration_text), AfterValidator(_validate_max_duration)
]
SpringDuration = Annotated[Duration, BeforeValidator(_add_default_millisecond_unit)]
NonNegativeDuration = Annotated[Duration, _create_min_duration_validator(minimum_ms=0)]
Ttl = Annotated[Duration, _create_min_duration_validator(minimum_ms=10)]
WaitTimeout = Annotated[NonNegativeDuration | None, BeforeValidator(_convert_forever_to_none)]
MaxHold = Annotated[Ttl | None, BeforeValidator(_convert_forever_to_none)]
PoolSize = Annotated[int | None, AfterValidator(_convert_negative_to_none)]
PoolWait = Annotated[
    SpringDuration | None,
    BeforeValidator(_convert_forever_to_none),
    AfterValidator(_convert_negative_to_none),
]
Host = Annotated[str, AfterValidator(_parse_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
NodeList = Annotated[tuple[Address, ...], BeforeValidator(_parse_addresses)]
ReplicaCount = Annotated[Literal["auto"] | int, BeforeValidator(_parse_replica_count)]
OptionalText = Annotated[str | None, BeforeValidator(_convert_blank_to_none)]
PemFile = Annotated[OptionalText, AfterValidator(_reject_inline_pem)]
OptionalHost = Annotated[Host | None, BeforeValidator(_convert_blank_to_none)]
Fingerprints = Annotated[tuple[str, ...] | None, BeforeValidator(_parse_fingerprints)]
CertificateRequirement = Annotated[
    Literal["required", "optional", "none"], BeforeValidator(_parse_certificate_requirement)
]
ProtocolVersion = Annotated[Literal[2, 3] | None, BeforeValidator(_parse_protocol_version)]
OptionalSecret = Annotated[SecretStr | None, BeforeValidator(_convert_blank_to_none)]
