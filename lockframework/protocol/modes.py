"""The mode of an acquire request: exclusive, shared, or a semaphore's limit in decimal."""

EXCLUSIVE_MODE = b"x"
READ_MODE = b"r"


def encode_semaphore_mode(limit: int) -> bytes:
    """Validate `limit`, and return the mode of a semaphore with that many permits."""
    if type(limit) is not int:
        raise TypeError(f"limit must be an int, not {type(limit).__name__}")
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}")
    return b"%d" % limit


def encode_mode(shared: bool, limit: int | None) -> bytes:
    """Return the mode that the options `shared` and `limit` select."""
    if limit is None:
        return READ_MODE if shared else EXCLUSIVE_MODE
    if shared:
        raise ValueError("pass shared=True for a read lock or limit= for a semaphore, not both")
    return encode_semaphore_mode(limit)


def get_lock_kind(mode: bytes) -> str:
    """Return the `kind` that events and `inspect` report for `mode`."""
    return {EXCLUSIVE_MODE: "exclusive", READ_MODE: "read"}.get(mode, "semaphore")
