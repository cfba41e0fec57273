"""The requests of several tasks that an `AsyncConnection` sends in one write."""

import asyncio
import math
from typing import Any

from lockframework.protocol.requests import ScriptRequest
from lockframework.transport.failures import handle_connection_error
from lockframework.transport.pipeline import Pipeline
from lockframework.transport.server import Server


class RequestBatch:
    """Pairs each request with the future that its task awaits.

    Attributes:
        futures: Each receives the reply to the request with the same index, or an AttemptError.
        deadline: The earliest time at which one of the requests times out.
        pipeline: The encoded requests. It is None before they are sent, and for a SUBSCRIBE.
    """

    __slots__ = ("_raw_replies", "deadline", "futures", "pipeline", "requests")

    def __init__(self, deadline: float = math.inf) -> None:
        self.requests: list[ScriptRequest[Any]] = []
        self.futures: list[asyncio.Future[Any]] = []
        self.deadline = deadline
        self.pipeline: Pipeline | None = None
        self._raw_replies: list[Any] = []

    def add_reply(self, pipeline: Pipeline, raw_reply: object) -> bool:
        """Store the next reply. After the last one, complete the futures and return True."""
        self._raw_replies.append(raw_reply)
        if len(self._raw_replies) < pipeline.reply_count:
            return False
        self.complete_futures(pipeline)
        return True

    def complete_futures(self, pipeline: Pipeline) -> None:
        """Pass each request's result to its future."""
        for index, result in enumerate(pipeline.process_replies(self._raw_replies)):
            if not (future := self.futures[index]).done():
                future.set_result(result)

    def fail_requests(self, server: Server, error: BaseException, was_connected: bool) -> None:
        """Complete each future with an AttemptError for the connection's `error`."""
        for future in self.futures:
            if not future.done():
                attempt_error = handle_connection_error(server, error, was_sent=bool(self.pipeline))
                # The connection may have failed only because another request timed out.
                attempt_error.is_transient |= was_connected
                future.set_result(attempt_error)
