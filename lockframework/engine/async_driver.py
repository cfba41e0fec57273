"""Runs an operation in the calling task. `sync_driver.py` is its counterpart for threads."""

from inspect import isawaitable

from lockframework.operations.effects import (
    CallFunction,
    Operation,
    Subscribe,
    T,
    WaitForGrant,
)
from lockframework.protocol.requests import ScriptRequest
from lockframework.transport.async_transport import AsyncTransport
from lockframework.transport.waiting import wait_for_signal_async


async def run_async(operation: Operation[T], transport: AsyncTransport | None = None) -> T:
    """Await each effect of `operation`, and return its result.

    A template's operations call a redis-py client, so they need no `transport`.
    """
    try:
        effect = next(operation)
        while True:
            try:
                while True:
                    result: object = None
                    if isinstance(effect, ScriptRequest):
                        assert transport
                        result = await transport.send_request(effect)
                    elif isinstance(effect, CallFunction):
                        if isawaitable(result := effect.function(*effect.args)):
                            result = await result
                    elif isinstance(effect, WaitForGrant):
                        await wait_for_signal_async(effect.acquisition.signal, effect.deadline)
                    elif isinstance(effect, Subscribe):
                        assert transport
                        result = await transport.subscribe(effect.keys, effect.timeout)
                    else:
                        await wait_for_signal_async(effect.signal, effect.deadline)
                    effect = operation.send(result)
            except BaseException as error:
                # An interrupt between two effects is thrown in too, so that the clean-up runs.
                if not operation.gi_suspended:  # type: ignore[attr-defined]
                    raise
                effect = operation.throw(error)
    except StopIteration as stop:
        # A local variable would let a traceback through this frame keep a dropped lease alive.
        return stop.value  # type: ignore[no-any-return]
    finally:
        operation.close()
