"""Recognizes a demoted primary, and decides which rejected requests may be sent again.

One address can move to a new primary while the open connections stay on the former one.
"""

import re
import time
from collections.abc import Sequence
from typing import Any

from redis import exceptions

_RESEND_PERIOD = 1.5
_MIN_RESEND_DELAY = 0.05
# Redis 6 wraps a script's error in ERR, and EXEC reports a demotion after MULTI as EXECABORT.
_REPLICA_ERROR_PATTERN = re.compile(r"read.?only (replica|slave)")
_SCRIPT_COMMAND_PATTERN = re.compile(r"EVAL|FCALL", re.IGNORECASE)


def is_replica_rejection(error: object) -> bool:
    """Return whether `error` is a reply in which a server refuses a command as a replica."""
    return isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError) or (
        isinstance(error, exceptions.ResponseError)
        and bool(_REPLICA_ERROR_PATTERN.search(str(error)))
    )


def is_demotion_sign(error: BaseException) -> bool:
    """Return whether `error` suggests a demotion. Some services close the connection at a write."""
    return type(error) is exceptions.ConnectionError or is_replica_rejection(error)


def is_command_unexecuted(command: Sequence[Any], reply: object) -> bool:
    """Return whether `reply` proves that a replica executed no part of `command`.

    A script may have had an effect, such as a PUBLISH, before its first write was rejected.
    """
    if not is_replica_rejection(reply):
        return False
    name = command[0].decode() if isinstance(command[0], bytes) else command[0]
    return not _SCRIPT_COMMAND_PATTERN.match(name)


def is_transaction_unexecuted(error: BaseException) -> bool:
    """Return whether a pipeline's `error` proves that a replica discarded its transaction."""
    # redis-py raises the error of the first rejected command while it handles EXECABORT.
    return is_replica_rejection(error) and any(
        isinstance(cause, exceptions.ExecAbortError) for cause in (error, error.__context__)
    )


class ResendBackoff:
    """The delays between the attempts of one request, during which the address may move."""

    def __init__(self) -> None:
        self._first_rejection_time: float | None = None

    def get_next_delay(self) -> float | None:
        """Return the seconds to wait after a rejection, or None if no attempt remains."""
        if self._first_rejection_time is None:
            self._first_rejection_time = time.monotonic()
            return 0.0
        elapsed = time.monotonic() - self._first_rejection_time
        if elapsed >= _RESEND_PERIOD:
            return None
        return min(max(elapsed, _MIN_RESEND_DELAY), _RESEND_PERIOD - elapsed)


class PipelineResender:
    """Records a pipeline's commands before `execute` clears them, and restores them to resend."""

    def __init__(self, pipeline: Any) -> None:
        self.commands = list(pipeline.command_stack)
        self._pipeline = pipeline
        self._scripts = set(pipeline.scripts)
        self._is_explicit_transaction = pipeline.explicit_transaction
        self._is_watching = pipeline.watching  # A new connection would not have the WATCH.
        self._backoff = ResendBackoff()
        self._group = pipeline.connection_pool.connection_kwargs["group"]
        self._generation = self._group.generation

    def prepare_resend(self, outcome: list[Any] | exceptions.ResponseError) -> float | None:
        """If no command was executed, queue them all again and return the delay. Else None."""
        if isinstance(outcome, list):
            if any(map(is_replica_rejection, outcome)):
                # The connection does not examine the errors that are nested in the reply to EXEC.
                self._group.report_demotion(self._generation)
            is_unexecuted = bool(outcome) and all(
                is_command_unexecuted(command, reply)
                for (command, _), reply in zip(self.commands, outcome, strict=True)
            )
        else:
            is_unexecuted = is_transaction_unexecuted(outcome)
        delay = self._backoff.get_next_delay() if is_unexecuted and not self._is_watching else None
        if delay is not None:
            self._pipeline.command_stack = list(self.commands)
            self._pipeline.scripts = set(self._scripts)
            self._pipeline.explicit_transaction = self._is_explicit_transaction
        return delay
