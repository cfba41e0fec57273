"""The state that the pooled connections of one container share, across threads and event loops."""

import asyncio
import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from redis.auth.token import TokenInterface

from lockframework.util.background import run_in_background
from lockframework.util.log import logger


class ConnectionGroup:
    """Tells pools and subscribed connections of a new token, or of a demoted server.

    Attributes:
        generation: It increases at each sign of a demotion. A connection that was opened in an
            earlier generation reconnects before its next use.
        pools: The owners of idle connections. Each has the method `re_auth_callback(token)`.
        subscriptions: The connections of `PubSub` objects, which never return to a pool.
    """

    def __init__(self) -> None:
        self.generation = 0
        self.pools = MemberSet()
        self.subscriptions = MemberSet()

    def report_demotion(self, connection_generation: int | None) -> None:
        """Start a new generation, unless the reporting connection is already out of date."""
        if connection_generation == self.generation:
            self.generation += 1
            self.subscriptions.call_in_background(lambda member: member.request_resubscription())

    def reauthenticate_connections(self, token: TokenInterface) -> None:
        """Send AUTH on idle and subscribed connections now, and on the others at their release."""
        self.pools.call_in_background(lambda member: member.re_auth_callback(token))
        self.subscriptions.call_in_background(lambda member: member.reauthenticate(token))


class MemberSet:
    """Weak references to objects, each with the process and the event loop that may use it.

    It has no mutex, because a fork could copy one that is locked.
    """

    def __init__(self) -> None:
        self._owners: dict[weakref.ref[Any], tuple[int, asyncio.AbstractEventLoop | None]] = {}

    def add_member(self, member: object, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Add `member`. With a `loop`, its methods are coroutine functions that run there."""
        owners = self._owners
        owners[weakref.ref(member, lambda key: owners.pop(key, None))] = os.getpid(), loop

    def remove_member(self, member: object) -> None:
        """Remove `member`, if it is present."""
        self._owners.pop(weakref.ref(member), None)

    def has_member(self, member: object) -> bool:
        """Return whether `member` is present."""
        return weakref.ref(member) in self._owners

    def call_in_background(self, function: Callable[[Any], Any]) -> None:
        """Call `function` on each member concurrently, so that a hung server delays no other."""
        for reference, (pid, loop) in self._owners.copy().items():
            if pid != os.getpid() or (member := reference()) is None:
                continue
            if loop is None:
                run_in_background("connect", function, member).add_done_callback(_log_failure)
            else:
                _call_on_loop(loop, function, member)


def _call_on_loop(
    loop: asyncio.AbstractEventLoop, function: Callable[[Any], Any], member: object
) -> None:
    def start_task() -> None:
        asyncio.run_coroutine_threadsafe(function(member), loop).add_done_callback(_log_failure)

    try:
        # The coroutine is created on the loop, because a stopped loop may never run it.
        loop.call_soon_threadsafe(start_task)
    except RuntimeError:
        logger.debug("Skipped the pooled connections of a closed event loop")


def _log_failure(future: Future[Any]) -> None:
    if not future.cancelled() and (error := future.exception()):
        # The text of an error reply may quote the arguments of AUTH.
        logger.warning(
            "Could not re-authenticate or move a pooled connection: %s", type(error).__name__
        )
