"""The chain of `with` blocks that enclose the running code.

The chain is stored in a context variable, and each scope also records its task or thread. Neither
identifies the caller alone: a child task inherits the context, and a pool reuses a thread while a
block that was entered on it is still open.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from weakref import ref

from lockframework.state.lease_state import LeaseState, LockScope

_innermost_scope: ContextVar[LockScope | None] = ContextVar("lockframework", default=None)


def open_scope(lease: object, lease_state: LeaseState, context_manager: object) -> None:
    """Record that `context_manager` entered a block on `lease`. Raise LockLost if it has ended."""
    if not lease_state.is_held():
        raise lease_state.create_lost_error()
    lease_state.is_in_critical_section = True
    scope = LockScope(
        ref(lease), ref(lease_state), id(context_manager), get_current_owner(), find_open_scope()
    )
    _innermost_scope.set(scope)
    lease_state.scopes.append(scope)


def close_scope(lease_state: LeaseState, context_manager: object) -> bool:
    """Close the scope of `context_manager`, if it has one. Return whether none remains open."""
    scopes = lease_state.scopes
    for scope in scopes[::-1]:
        if scope.context_manager_id == id(context_manager):
            scope.lease_ref = None
            scopes.remove(scope)
            break
    return not scopes


def find_open_scope() -> LockScope | None:
    """Return the innermost scope of the current context that is still open."""
    scope = _innermost_scope.get()
    while scope and not scope.lease_ref:
        scope = scope.outer_scope
    return scope


def iterate_open_scopes() -> Iterator[tuple[object, LeaseState, object]]:
    """Yield the lease, the lease state and the owner of each open scope, innermost first."""
    scope = _innermost_scope.get()
    while scope:
        lease_ref, lease_state = scope.lease_ref, scope.lease_state_ref()
        if lease_ref and (lease := lease_ref()) and lease_state:
            yield lease, lease_state, scope.owner
        # Unlinking closed scopes keeps the chain from growing when blocks exit out of order.
        while (outer_scope := scope.outer_scope) and not outer_scope.lease_ref:
            scope.outer_scope = outer_scope.outer_scope
        scope = outer_scope


def is_held_by_parent(name: str) -> bool:
    """Return whether the task or thread that this context was inherited from holds `name`."""
    return any(
        lease_state.name == name and owner != get_current_owner() and lease_state.is_held()
        for _, lease_state, owner in iterate_open_scopes()
    )


def get_current_owner() -> object:
    """Return the running task, or the id of the current thread if no task is running."""
    loop = asyncio._get_running_loop()
    # `get_ident` is looked up on each call, because gevent may patch it after this import.
    return (loop and asyncio.current_task(loop)) or threading.get_ident()
