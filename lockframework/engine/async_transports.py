"""Keeps one `AsyncTransport` for each event loop in use."""

import asyncio

from lockframework.state.registry import LockRegistry
from lockframework.transport.async_transport import AsyncTransport
from lockframework.transport.router import ServerRouter


class AsyncTransportRegistry:
    """A lease can outlive the loop that acquired it, so each call looks up its transport here."""

    def __init__(self, registry: LockRegistry, router: ServerRouter) -> None:
        self._registry = registry
        self._router = router
        self._transports: dict[asyncio.AbstractEventLoop, AsyncTransport] = {}

    def get_current_transport(self) -> AsyncTransport:
        """Return the transport of the running loop, and create it on first use."""
        loop = asyncio.get_running_loop()
        if not (transport := self._transports.get(loop)):
            self.remove_closed_loops()
            transport = self._transports[loop] = AsyncTransport(self._registry, self._router)
        return transport

    def remove_closed_loops(self) -> None:
        """Close the transport of each closed loop, which also cancels that loop's waiters."""
        for loop in self._transports.copy():
            if loop.is_closed() and (transport := self._transports.pop(loop, None)):
                transport.close()

    def close(self) -> None:
        """Close every transport."""
        for transport in self._transports.copy().values():
            transport.close()
