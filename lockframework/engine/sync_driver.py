"""Runs an operation on the calling thread. `async_driver.py` is its counterpart for asyncio."""

from lockframework.operations.effects import (
    CallFunction,
    Operation,
    Subscribe,
    T,
    WaitForGrant,
)
from lockframework.protocol.requests import ScriptRequest
from lockframework.transport.sync_transport import SyncTransport
from lockframework.transport.waiting import wait_for_signal


def run_sync(operation: Operation[T], transport: SyncTransport | None = None) -> T:
    """Perform each effect of `operation` by blocking, and return its result.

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
                        result = transport.send_request(effect)
                    elif isinstance(effect, CallFunction):
                        result = effect.function(*effect.args)
                    elif isinstance(effect, WaitForGrant):
                        assert transport
                        transport.wait_for_grant(effect.acquisition, effect.deadline)
                    elif isinstance(effect, Subscribe):
                        assert transport
                        result = transport.subscribe(effect.keys, effect.timeout)
                    else:
                        wait_for_signal(effect.signal, effect.deadline)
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
