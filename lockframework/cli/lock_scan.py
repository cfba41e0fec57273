"""Finds the locks that have holders or waiters, with SCAN on each primary."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from redis import Redis, ResponseError

from lockframework import AsyncLockService, Holder, LockContainer, LockInfo, LockUnavailable
from lockframework.cli.errors import REDIS_ERRORS
from lockframework.discovery.primary_clients import open_primary_clients
from lockframework.protocol.keys import RESERVED_NAME_PREFIX, encode_name

# The number of inspect requests in one pipeline. A larger batch would delay other Redis clients.
_INSPECT_BATCH_SIZE = 500
# The keys in which a server that may evict records the holders. Each slot tag has its own.
_EXPIRIES_GLOB = b"__lf1:*expiries"
_EXPIRIES_PATTERN = re.compile(rb"__lf1:(\{\d+\})?expiries")


@dataclass(frozen=True)
class ScanFailure:
    """A part of a Cluster whose locks could not be read.

    Attributes:
        server: The address of the primary, or None for the slots that have no primary.
        error: The reason.
    """

    server: str | None
    error: str

    def __str__(self) -> str:
        return f"the locks on {self.server or 'some slots'} could not be read: {self.error}"


@dataclass
class ScanResult:
    """The locks that a scan found, and the parts of the deployment that it could not read."""

    locks: list[LockInfo] = field(default_factory=list)
    failures: list[ScanFailure] = field(default_factory=list)


def find_locks(container: LockContainer, pattern: str) -> ScanResult:
    """Return the locks that match `pattern`, sorted by name. `*` is the only wildcard.

    A primary that fails is reported in the result. If no primary can be scanned, the first error
    is raised instead.
    """
    settings = container.settings()
    prefix = settings.lock.prefix.encode()
    result, scan_errors = ScanResult(), []
    names_by_address: dict[str, list[str]] = {}
    seen_suffixes: set[bytes] = set()  # During a slot migration, two primaries may return a key.
    with open_primary_clients(settings.redis) as primaries:
        for address, client in primaries.clients_by_address.items():
            try:
                suffixes = _find_key_suffixes(client, prefix, pattern) - seen_suffixes
                names, foreign_locks = _decode_key_suffixes(client, prefix, suffixes)
            except REDIS_ERRORS as error:
                scan_errors.append(error)
                result.failures.append(ScanFailure(address, str(error)))
            else:
                seen_suffixes |= suffixes
                names_by_address[address] = names
                result.locks += foreign_locks
    if scan_errors and not names_by_address:
        raise scan_errors[0]
    if slot_count := primaries.unassigned_slot_count:
        result.failures.append(ScanFailure(None, f"{slot_count} slots have no primary"))
    asyncio.run(_inspect_locks(container.async_locks(), names_by_address, result))
    result.locks.sort(key=lambda lock: lock.name)
    return result


def _find_key_suffixes(client: Redis, prefix: bytes, pattern: str) -> set[bytes]:
    """Return the keys of one primary that match `pattern`, without `prefix`.

    They include each evicted lock key that still has the record of a holder.
    """
    literals = pattern.encode(errors="surrogateescape").split(b"*")
    suffixes = _scan_key_suffixes(client, prefix, b"*".join(map(_escape_glob, literals)))
    candidates = suffixes if pattern == "*" else _scan_key_suffixes(client, prefix, _EXPIRIES_GLOB)
    pipeline = client.pipeline(transaction=False)
    for suffix in filter(_EXPIRIES_PATTERN.fullmatch, candidates):
        pipeline.zrange(prefix + suffix, 0, -1)
    name_pattern = re.compile(b".*".join(map(re.escape, literals)), re.DOTALL)
    for records in pipeline.execute(raise_on_error=False):
        if isinstance(records, list):  # A key that has just migrated gets a redirection.
            # A record is `<token> <mode> <lock key>`. The member for a revoked id has no space.
            records = [record for record in records if b" " in record]
            names = (record.split(b" ", 2)[-1].removeprefix(prefix) for record in records)
            suffixes.update(filter(name_pattern.fullmatch, names))
    return suffixes


def _scan_key_suffixes(client: Redis, prefix: bytes, glob: bytes) -> set[bytes]:
    try:
        keys = client.scan_iter(match=_escape_glob(prefix) + glob, count=1000)
        return {key.removeprefix(prefix) for key in keys}
    except ResponseError as error:
        if "scan" not in str(error).lower():
            raise
        fix = "Grant +scan, or connect to the server instead of a proxy"
        raise ResponseError(f"listing locks needs SCAN ({error}). {fix}") from error


def _decode_key_suffixes(
    client: Redis, prefix: bytes, suffixes: Iterable[bytes]
) -> tuple[list[str], list[LockInfo]]:
    """Return the valid lock names, and a description of each other key that is not internal."""
    names, foreign_locks = [], []
    for suffix in suffixes:
        try:
            encode_name(name := suffix.decode(errors="surrogatepass"))
            names.append(name)
        except ValueError:
            if not suffix.startswith(RESERVED_NAME_PREFIX.encode()):
                ttl_ms = client.pttl(prefix + suffix)
                foreign_locks.append(_create_foreign_lock_info(suffix, ttl_ms))
    return names, foreign_locks


async def _inspect_locks(
    locks: AsyncLockService, names_by_address: dict[str, list[str]], result: ScanResult
) -> None:
    """Add each lock that has holders or waiters to `result`."""
    for address, names in names_by_address.items():
        for start in range(0, len(names), _INSPECT_BATCH_SIZE):
            batch = names[start : start + _INSPECT_BATCH_SIZE]
            try:
                lock_infos = await asyncio.gather(*map(locks.inspect, batch))
            except LockUnavailable as error:
                # By default, a Cluster with a failed primary runs SCAN, but rejects every script.
                result.locks += [LockInfo(name, "unknown", None, (), ()) for name in names[start:]]
                result.failures.append(ScanFailure(address, error.reason))
                break
            result.locks += [lock for lock in lock_infos if lock.holders or lock.queue]


def _create_foreign_lock_info(suffix: bytes, ttl_ms: int) -> LockInfo:
    """Describe another client's key whose `suffix`, after the prefix, is not a valid lock name."""
    time_left = None if ttl_ms == -1 else max(ttl_ms, 0) / 1000
    holder = Holder(None, None, None, None, time_left, b"")
    return LockInfo(suffix.decode(errors="backslashreplace"), "foreign", None, (holder,), ())


def _escape_glob(text: bytes) -> bytes:
    return re.sub(rb"[][*?\\]", rb"\\\g<0>", text)
