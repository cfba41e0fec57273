"""The Java timestamp lock, whose value is its expiry time in epoch milliseconds."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import redis
from redis.exceptions import AskError, RedisClusterException, ResponseError, WatchError

from lockframework.clients.demotion import ResendBackoff, is_replica_rejection
from lockframework.errors import LockLost, LockTimeout, LockUnavailable
from lockframework.protocol.keys import encode_name
from lockframework.state.options import MAX_TTL
from lockframework.util import clock
from lockframework.util.durations import Duration, parse_duration
from lockframework.util.log import logger

T = TypeVar("T")

# The value is quoted if a Java client wrote it through a JSON serializer.
_TIMESTAMP_PATTERN = re.compile(rb'("?)([0-9]{13})\1')
_MAX_ATTEMPT_COUNT = 20
_SLOT_MIGRATION_RETRY_DELAY = 0.05


class TimestampLockService:
    """Locks whose value is an expiry time, compatible with the Java SETNX and GETSET algorithm.

    Use this service to share such locks with Java, or where Lua scripts are not permitted. It has
    no waiting, renewal, re-entry or fence, so prefer `LockService` otherwise.

    Args:
        client: A synchronous redis-py client.
        prefix: The text that precedes each lock name in its Redis key.
    """

    def __init__(self, client: redis.Redis | redis.RedisCluster, prefix: str) -> None:
        self._client: Any = client
        self._prefix = prefix.encode()

    def lock(self, key: str, expire_seconds: Duration = 20) -> str | None:
        """Acquire the lock if it is free or expired, without waiting.

        Args:
            key: The lock name, without the prefix.
            expire_seconds: The time until the lock expires, in seconds or as a timedelta. It must
                be from 1 second to 365 days.

        Returns:
            The value to pass to `release_lock`, or None if the lock is busy.

        Raises:
            LockUnavailable: A Redis request failed, or the lock expired before the reply arrived.
            TypeError: `key` or `expire_seconds` has the wrong type.
            ValueError: `key` is not a valid lock name, or `expire_seconds` is out of range.
        """
        return self._try_acquire(key, expire_seconds)[0]

    def release_lock(self, key: str, value: str) -> bool:
        """Delete the lock if it still has `value` and has not expired.

        Args:
            key: The lock name, without the prefix.
            value: The value that `lock` returned.

        Returns:
            Whether this call deleted the lock.

        Raises:
            LockUnavailable: A Redis request failed. The lock may or may not have been deleted.
            TypeError: `key` or `value` is not a str.
            ValueError: `key` is not a valid lock name.
        """
        if not isinstance(value, str):
            raise TypeError(
                f"value must be the str that lock() returned, not {type(value).__name__}"
            )

        def release_on_node(node: Any, redis_key: bytes) -> bool:
            with node.pipeline() as pipeline:
                expiry_ms = _watch_and_read_expiry_ms(pipeline, redis_key)
                if (
                    expiry_ms is None
                    or str(expiry_ms) != value
                    or expiry_ms < _fetch_server_time_ms(pipeline)
                ):
                    return False
                pipeline.multi()
                return bool(pipeline.delete(redis_key).execute()[0])

        return self._run_on_primary(key, release_on_node)

    @contextmanager
    def hold(self, key: str, expire_seconds: Duration = 20) -> Iterator[str]:
        """Acquire the lock without waiting, and release it when the `with` block ends.

        If the block ends before the lock expires and the release request fails, a warning is
        logged and the lock is left to expire.

        Args:
            key: The lock name, without the prefix.
            expire_seconds: The time until the lock expires, in seconds or as a timedelta. It must
                be from 1 second to 365 days.

        Yields:
            The lock's value, which is its expiry time in epoch milliseconds.

        Raises:
            LockTimeout: The lock is busy.
            LockLost: The lock expired, or was deleted or overwritten, before the block ended. If
                the block raised an exception, that exception propagates instead, with a note.
            LockUnavailable: The acquire request failed, or the lock expired before its reply.
            TypeError: `key` or `expire_seconds` has the wrong type.
            ValueError: `key` is not a valid lock name, or `expire_seconds` is out of range.
        """
        value, expires_at = self._try_acquire(key, expire_seconds)
        if value is None:
            raise LockTimeout(f"Timestamp lock {key!r} is held by another client", name=key)
        loss_message = f"Timestamp lock {key!r} expired or was taken over before its block ended"
        try:
            yield value
        except BaseException as error:
            if not self._release_after_block(key, value, expires_at):
                error.add_note(loss_message)
            raise
        if not self._release_after_block(key, value, expires_at):
            raise LockLost(loss_message, name=key)

    def _release_after_block(self, key: str, value: str, expires_at: float) -> bool:
        """Release the lock, and return whether it was held until the `with` block ended."""
        has_ended_before_expiry = clock.get_time() < expires_at
        try:
            return self.release_lock(key, value)
        except LockUnavailable as error:
            # Raising an error could make the caller repeat work that completed under the lock.
            logger.warning("Timestamp lock %r is left to expire: %s", key, error.__cause__)
            return has_ended_before_expiry

    def _try_acquire(self, key: str, expire_seconds: Duration) -> tuple[str | None, float]:
        """Return the lock's value, or None if it is busy, and its expiry on the lease clock."""
        if not 1 <= (ttl := parse_duration(expire_seconds, "expire_seconds")) <= MAX_TTL:
            raise ValueError(f"expire_seconds must be from 1 second to 365 days, not {ttl:g} s")

        def acquire_on_node(node: Any, redis_key: bytes) -> str | None:
            now_ms = _fetch_server_time_ms(node)
            value = str(now_ms + math.ceil(ttl * 1000))
            if node.setnx(redis_key, value):
                return value
            with node.pipeline() as pipeline:
                expiry_ms = _watch_and_read_expiry_ms(pipeline, redis_key)
                if expiry_ms is None:  # The key is another kind of lock, or was just deleted.
                    return value if pipeline.setnx(redis_key, value) else None
                # A key with a Redis TTL belongs to another algorithm, whose value may be the time
                # of acquisition instead of the expiry time.
                if expiry_ms >= now_ms or pipeline.pttl(redis_key) >= 0:
                    return None
                pipeline.multi()
                pipeline.getset(redis_key, value).execute()
                return value

        expires_at = clock.get_time() + clock.subtract_clock_drift(ttl)
        value = self._run_on_primary(key, acquire_on_node)
        if value is not None and clock.get_time() >= expires_at:
            raise LockUnavailable(
                f"Timestamp lock {key!r}: expire_seconds={ttl:g} ran out before Redis replied",
                name=key,
            )
        return value, expires_at

    def _run_on_primary(self, key: str, operation: Callable[[Any, bytes], T]) -> T:
        """Run `operation` on the primary that stores `key`, whose clock determines the expiry.

        The operation is retried after a WATCH conflict, a Cluster redirect or a demotion.
        """
        redis_key = self._prefix + encode_name(key)
        backoff = ResendBackoff()
        for _ in range(_MAX_ATTEMPT_COUNT):
            try:
                return operation(self._get_primary_client(redis_key), redis_key)
            except (redis.RedisError, RedisClusterException, OSError) as error:
                failure = error
            if isinstance(failure, AskError):  # The slot is migrating, and nothing was written.
                time.sleep(_SLOT_MIGRATION_RETRY_DELAY)
            elif is_replica_rejection(failure) and (delay := backoff.get_next_delay()) is not None:
                time.sleep(delay)  # Nothing was written, and the next attempt reconnects.
            elif not (isinstance(failure, WatchError) and "changed" in str(failure)):
                # redis-py also raises WatchError for a lost connection, when EXEC may have run.
                break
        message = f"Redis failed on timestamp lock {key!r}: {failure}"
        raise LockUnavailable(message, name=key) from failure

    def _get_primary_client(self, redis_key: bytes) -> Any:
        if not isinstance(self._client, redis.RedisCluster):
            return self._client
        # This command follows redirects and failovers, which updates the client's slot map.
        self._client.exists(redis_key)
        return self._client.get_redis_connection(self._client.get_node_from_key(redis_key))


def _fetch_server_time_ms(node: Any) -> int:
    seconds, microseconds = node.time()
    return int(seconds * 1000 + microseconds // 1000)


def _watch_and_read_expiry_ms(pipeline: Any, redis_key: bytes) -> int | None:
    """WATCH `redis_key` and return its value, or None if it is missing or not a timestamp."""
    pipeline.watch(redis_key)
    try:
        match = _TIMESTAMP_PATTERN.fullmatch(pipeline.get(redis_key) or b"")
    except ResponseError as error:
        if str(error).startswith("WRONGTYPE"):  # For example, a Redisson lock is a hash.
            return None
        raise
    return int(match[2]) if match else None
