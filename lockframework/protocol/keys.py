"""The Redis keys of a lock. This is stored format 1, which docs/architecture.md describes."""

from dataclasses import dataclass
from functools import lru_cache

from redis.crc import key_slot

from lockframework.protocol.slots import get_slot_tag

MAX_NAME_BYTES = 1024
RESERVED_NAME_PREFIX = "__lf"


@dataclass(slots=True)
class LockKeys:
    """The keys of one lock name. Instances are cached and shared, so they must not be modified.

    Attributes:
        name: The lock's name.
        lock_key: The key that holds the token. It determines the server of all the other keys.
        internal_prefix: `<prefix>__lf1:`, followed in a Cluster by a hash tag for the lock key's
            slot. The other keys and the notification channels start with it.
        script_keys: The KEYS of every script: lock, queue, deadlines, shared holders and fence.
    """

    name: str
    lock_key: bytes
    internal_prefix: bytes
    script_keys: tuple[bytes, ...]

    def get_guard_keys(self) -> tuple[bytes, bytes]:
        """Return the two further KEYS of a guarded script, which all locks of a slot share."""
        return self.internal_prefix + b"holders", self.internal_prefix + b"expiries"


def encode_name(name: str) -> bytes:
    """Validate a lock name, and return it as UTF-8."""
    if not isinstance(name, str):
        raise TypeError(f"a lock name must be a str, not {type(name).__name__}")
    encoded = name.encode("utf-8", "surrogatepass")
    if not 0 < len(encoded) <= MAX_NAME_BYTES:
        raise ValueError(f"a lock name must be 1 to {MAX_NAME_BYTES} bytes, not {len(encoded)}")
    if name.startswith(RESERVED_NAME_PREFIX):
        raise ValueError(
            f"lock names that start with {RESERVED_NAME_PREFIX!r} are reserved: {name!r}"
        )
    return encoded


class KeyLayout:
    """Derives the keys under one `lock.prefix`."""

    def __init__(self, prefix: str, is_cluster: bool) -> None:
        self._prefix = prefix.encode()
        self._untagged_prefix = f"{prefix}{RESERVED_NAME_PREFIX}1:".encode()
        self._is_cluster = is_cluster

    # The cache is bounded, and a layout is small. `typed` keeps str subclasses apart.
    @lru_cache(maxsize=256, typed=True)  # noqa: B019
    def get_lock_keys(self, name: str) -> LockKeys:
        """Validate `name`, and return its keys."""
        encoded_name = encode_name(name)
        lock_key = self._prefix + encoded_name
        internal_prefix = self._untagged_prefix
        if self._is_cluster:
            internal_prefix += get_slot_tag(key_slot(lock_key))
        script_keys = (
            lock_key,
            internal_prefix + b"q:" + encoded_name,
            internal_prefix + b"m:" + encoded_name,
            internal_prefix + b"g:" + encoded_name,
            internal_prefix + b"fence",
        )
        return LockKeys(name, lock_key, internal_prefix, script_keys)

    def get_epoch_key(self, slot: int | None) -> bytes:
        """Return the key of a server's epoch record. In a Cluster, the server must own `slot`."""
        return self._untagged_prefix + (b"" if slot is None else get_slot_tag(slot)) + b"epoch"

    def get_max_fence_key(self, key: bytes) -> bytes:
        """Return the key, in the slot of `key`, that stores the highest fence to have used it."""
        if not self._is_cluster:
            return self._untagged_prefix + b"w:" + key
        tag = get_slot_tag(key_slot(key))
        if b"{" in self._untagged_prefix:  # Redis hashes only the first tag, so ours must precede.
            return tag + self._untagged_prefix + b"w:" + key
        return self._untagged_prefix + tag + b"w:" + key
