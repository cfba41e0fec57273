"""Adapter that lets a synchronous test call an asyncio client or template."""

import asyncio
import inspect


class SyncClientAdapter:
    """Runs each method of `target` on `loop`, which another thread runs, and returns the result."""

    def __init__(self, target, loop):
        self.target = target
        self._loop = loop

    def __getattr__(self, name):
        async def call_method(*args, **options):
            result = getattr(self.target, name)(*args, **options)
            if hasattr(result, "execute_command"):  # The result is a pipeline or a subscription.
                return SyncClientAdapter(result, self._loop)
            return await result if inspect.isawaitable(result) else result

        return lambda *args, **options: asyncio.run_coroutine_threadsafe(
            call_method(*args, **options), self._loop
        ).result()
