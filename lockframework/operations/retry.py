"""Sends a request until it gets an accepted reply, or until its deadline."""

from typing import Any

from lockframework.clients.advice import find_connection_advice
from lockframework.errors import ConfigError, LockUnavailable
from lockframework.operations.effects import Operation, sleep_until
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import ReplyT, ScriptRequest
from lockframework.state.acquisition import Acquisition
from lockframework.state.context import ProcessContext
from lockframework.util import timing
from lockframework.util.clock import get_time
from lockframework.util.log import logger


def execute_request(
    context: ProcessContext,
    request: ScriptRequest[ReplyT],
    acquisition: Acquisition | None = None,
    max_overrun: float = timing.MAX_DEADLINE_OVERRUN,
) -> Operation[ReplyT]:
    """Send `request`, and return its reply. If the attempt fails, continue with `retry_request`.

    Acquire and release inline these lines, because a nested generator slows a lock cycle by 2%.
    """
    result: ReplyT | AttemptError = yield request
    if isinstance(result, AttemptError):
        return (yield from retry_request(context, request, result, acquisition, max_overrun))
    return result


def retry_request(
    context: ProcessContext,
    request: ScriptRequest[ReplyT],
    first_error: AttemptError,
    acquisition: Acquisition | None = None,
    max_overrun: float = timing.MAX_DEADLINE_OVERRUN,
) -> Operation[ReplyT]:
    """Repeat `request` with a growing delay, and return the first accepted reply.

    Args:
        context: The context of the calling process.
        request: The request to repeat.
        first_error: The result of its first attempt.
        acquisition: The acquire call whose deadline applies. The deadline of any other request is
            the time of its first attempt, so only transient errors are retried.
        max_overrun: How many seconds past the deadline a transient error may be retried.

    Raises:
        LockUnavailable: An error is fatal, or the deadline has passed.
        ConfigError: The server's configuration is unsafe.
    """
    policy = _RetryPolicy(context, request, acquisition, max_overrun)
    result: ReplyT | AttemptError = first_error
    while isinstance(result, AttemptError):
        retry_at = policy.prepare_retry(result)
        yield sleep_until(retry_at)
        result = yield request
    return result


def create_unavailable_error(name: str, reason: str) -> LockUnavailable:
    """Return the LockUnavailable for the lock `name`."""
    return LockUnavailable(f"Lock {name!r} is unavailable: {reason}", name=name, reason=reason)


class _RetryPolicy:
    """The backoff of one request, from its first failed attempt."""

    def __init__(
        self,
        context: ProcessContext,
        request: ScriptRequest[Any],
        acquisition: Acquisition | None,
        max_overrun: float,
    ) -> None:
        self._request = request
        self._acquisition = acquisition
        self._max_overrun = max_overrun
        self._context = context
        self._recovery_ends_at: float | None = None
        self._first_sent_at = request.sent_at
        self._delay = 0.0
        # Only the text is kept, because a traceback would keep the leases in its frames alive.
        self._previous_reason = ""

    def prepare_retry(self, error: AttemptError) -> float:
        """Prepare the request for another attempt and return its time, or raise the final error."""
        request, now = self._request, get_time()
        request.has_unknown_outcome |= error.may_have_executed
        # Only the first recovery period extends the deadline, so that repeated breaks cannot.
        self._recovery_ends_at = self._recovery_ends_at or error.recovery_ends_at
        deadline = self._get_deadline()
        overrun = self._max_overrun - timing.MIN_ATTEMPT_TIMEOUT if error.is_transient else 0
        remaining_time = deadline + overrun - now
        if error.is_fatal or remaining_time <= 0:
            self._raise_final_error(error)
        self._previous_reason = str(error)
        request.sent_at = now + min(self._delay, remaining_time / 2 + timing.TRANSIENT_RETRY_DELAY)
        if error.recovery_ends_at and error.recovery_ends_at > now:
            request.sent_at = min(request.sent_at, error.recovery_ends_at)
        request.timeout = min(
            self._context.request_timeout, deadline + self._max_overrun - request.sent_at
        )
        self._delay = min(self._delay * 1.5 + timing.RETRY_DELAY_INCREMENT, timing.MAX_RETRY_DELAY)
        # A CROSSSLOT error changes the key layout.
        request.keys = self._context.key_layout.get_lock_keys(request.keys.name)
        if acquisition := self._acquisition:
            acquisition.keys = request.keys
            request.max_expected_ttl = acquisition.get_max_expected_ttl()
        # A short run of transient errors is normal, for example during the first discovery.
        if not error.is_transient or now > self._first_sent_at + timing.MAX_DEADLINE_OVERRUN:
            logger.debug("Retrying a request for lock %r: %r", request.keys.name, str(error))
        return request.sent_at

    def _get_deadline(self) -> float:
        """Read the deadline again, because a shutdown moves it earlier."""
        if not (acquisition := self._acquisition):
            return self._first_sent_at
        if self._recovery_ends_at and not acquisition.is_cancelled:
            return max(acquisition.deadline, self._recovery_ends_at)
        return acquisition.deadline

    def _raise_final_error(self, error: AttemptError) -> None:
        if self._acquisition:
            self._acquisition.mark_failed()
        if isinstance(cause := error.__cause__ or error, ConfigError):
            raise cause
        # The last attempt had the shortest timeout, so the one before it may be more informative.
        reasons = dict.fromkeys((self._previous_reason or str(error), str(error)))
        reason = "; then ".join(reasons)
        if advice := next(filter(None, map(find_connection_advice, reasons)), None):
            reason = f"{reason.rstrip('.')}; {advice}"
        raise create_unavailable_error(self._request.keys.name, reason) from cause
