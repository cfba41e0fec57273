"""Hash tags that put a key in a given Cluster slot."""

from binascii import crc_hqx
from functools import cache

from redis.crc import REDIS_CLUSTER_HASH_SLOTS

_TAG_NUMBER_LIMIT = 109_758  # Every slot is the hash of some number below this.


def get_slot_tag(slot: int) -> bytes:
    """Return `{n}` for the smallest decimal number n that hashes to `slot`.

    Wrapping the lock key in braces would not work, because the key may contain braces itself.
    """
    return b"{%d}" % _compute_tag_number_by_slot()[slot]


@cache
def _compute_tag_number_by_slot() -> dict[int, int]:
    return {
        crc_hqx(b"%d" % number, 0) % REDIS_CLUSTER_HASH_SLOTS: number
        for number in reversed(range(_TAG_NUMBER_LIMIT))
    }
