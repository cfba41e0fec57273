"""Keeps one instance per event loop of a resource that cannot be shared between loops."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_LoopKey = tuple[int, asyncio.AbstractEventLoop]  # The int is a process id.


class PerLoop(Generic[T]):
    """Creates an instance on its first use in an event loop, and closes it at that loop's shutdown.

    A forked child creates its own instances. It keeps references to the parent's instances and
    never closes them: closing a transport in the child would unregister the parent's socket from
    the selector that both processes share.
    """

    def __init__(
        self,
        create_instance: Callable[[], T],
        close_instance: Callable[[T], Coroutine[Any, Any, None]],
    ) -> None:
        self._create_instance = create_instance
        self._close_instance = close_instance
        self._instances: dict[_LoopKey, T] = {}
        self._shutdown_hooks: dict[AsyncGenerator[None], _LoopKey] = {}

    def get_instance(self) -> T:
        """Return the instance of the running event loop, creating it if necessary."""
        loop_key = os.getpid(), asyncio.get_running_loop()
        if (instance := self._instances.get(loop_key)) is None:
            self._remove_closed_loops()
            instance = self._instances[loop_key] = self._create_instance()
            shutdown_hook = self._close_at_shutdown(instance)
            self._shutdown_hooks[shutdown_hook] = loop_key
            with suppress(StopIteration):  # Advance the generator to its `yield`.
                shutdown_hook.asend(None).send(None)
        return instance

    def close_instances(self) -> None:
        """Close every instance of this process.

        An instance is closed before this method returns if the calling thread can run its event
        loop. Otherwise the close is scheduled on that loop.
        """
        self._remove_closed_loops()
        for loop_key in list(self._instances):
            pid, loop = loop_key
            if pid == os.getpid() and (instance := self._instances.pop(loop_key, None)) is not None:
                _run_or_schedule(loop, self._close_instance(instance))

    async def _close_at_shutdown(self, instance: T) -> AsyncGenerator[None]:
        """Close `instance` when the event loop finalizes this generator.

        An event loop has no shutdown hook, but `asyncio.run` closes every asynchronous generator
        that was started on its loop.
        """
        creator_pid = os.getpid()
        try:
            yield
        finally:
            if creator_pid == os.getpid():
                await self._close_instance(instance)

    def _remove_closed_loops(self) -> None:
        for shutdown_hook, (pid, loop) in list(self._shutdown_hooks.items()):
            if pid == os.getpid() and loop.is_closed():
                self._shutdown_hooks.pop(shutdown_hook, None)
                self._instances.pop((pid, loop), None)


def _run_or_schedule(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, None]) -> None:
    if not loop.is_running() and asyncio._get_running_loop() is None:
        loop.run_until_complete(coroutine)
        return
    try:
        # If the loop shuts down before it runs `coroutine`, `_close_at_shutdown` does the close.
        asyncio.run_coroutine_threadsafe(coroutine, loop)
    except RuntimeError:  # The loop has been closed since the caller checked it.
        coroutine.close()
