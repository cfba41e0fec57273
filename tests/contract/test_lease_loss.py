"""Reporting of a lost lease, and exception handling at the end of a `with` block."""

import asyncio
import logging
import threading
import traceback
from queue import SimpleQueue

import pytest

from lockframework import LockLost, LockTimeout
from tests.contract.context import DEFAULT_TIMEOUT
from tests.contract.lock_kinds import restrict_to_kinds, single_lock_kinds_only
from tests.support import wait_until


def test_loss_detected_at_release_raises_and_does_not_affect_next_holder(
    context, client, other_client
):
    with pytest.raises(LockLost, match="'stock'"), client.hold_lock():
        context.delete_lock_key()
        next_lease = other_client.acquire_lease(wait=0)
    assert [holder.fence for holder in context.get_holders()] == [next_lease.fence]
    next_lease.release()


def test_exception_in_critical_section_propagates_and_releases_lock(context, client):
    with pytest.raises(KeyError) as exc_info, client.hold_lock():
        assert context.get_holders()
        raise KeyError
    assert not hasattr(exc_info.value, "__notes__")
    assert context.has_no_lock_state()


def test_exception_in_critical_section_takes_precedence_over_loss_and_gets_note(context, client):
    with pytest.raises(KeyError) as exc_info, client.hold_lock():
        context.delete_lock_key()
        raise KeyError
    (note,) = exc_info.value.__notes__
    assert "'stock' is no longer held" in note


def test_loss_is_permanent_and_calls_each_on_lost_callback_once(context, client):
    callback_log = SimpleQueue()
    with client.hold_lock() as released_lease:
        released_lease.on_lost(lambda: callback_log.put("released"))
    with pytest.raises(LockLost), client.hold_lock() as lease:
        lease.on_lost(lambda: 1 / 0)
        lease.on_lost(lambda: callback_log.put("before"))
        lease.check()
        lock_value = context.redis.getdel(context.lock_key)
        with pytest.raises(LockLost):
            lease.renew()
        assert callback_log.get(timeout=DEFAULT_TIMEOUT) == "before"
        context.redis.set(context.lock_key, lock_value, px=30_000)
        for method in lease.renew, lease.check, lease.detach:
            with pytest.raises(LockLost):
                method()
        lease.on_lost(lambda: callback_log.put("after"))
        assert callback_log.get(timeout=DEFAULT_TIMEOUT) == "after"
    assert callback_log.empty()


@restrict_to_kinds("exclusive")
def test_slow_on_lost_callback_does_not_delay_renewals_or_other_callbacks(
    context, client, other_client, runtime
):
    test_finished, callback_called = threading.Event(), threading.Event()
    context.callback(test_finished.set)
    slow_callback = {"blocking": test_finished.wait, "asyncio": asyncio.Event().wait}[runtime]
    with client.hold_lock(ttl=0.6):
        first_lease, second_lease = (
            client.locks.acquire(name, ttl=0.3, renew=False) for name in "12"
        )
        first_lease.on_lost(slow_callback)
        first_lease.on_lost(slow_callback)
        second_lease.on_lost(callback_called.set)
        assert other_client.is_acquire_blocked(wait=1)
        assert callback_called.wait(DEFAULT_TIMEOUT)


@single_lock_kinds_only
def test_token_is_absent_from_errors_logs_and_reprs(context, client, other_client, caplog):
    caplog.set_level(logging.DEBUG)
    lease = client.acquire_lease()
    secret = max(lease.token.split(":")[:2], key=len)
    outputs = [repr(lease), repr(client.locks.inspect(client.lock_name))]
    with pytest.raises(LockTimeout) as timeout_info:
        other_client.acquire_lease(wait=0.01)
    context.delete_lock_key()
    with pytest.raises(LockLost) as loss_info:
        lease.release()
    wait_until(lambda: "Lost lock 'stock'" in caplog.text)
    for error in timeout_info.value, loss_info.value:
        outputs += [repr(error), *traceback.format_exception(error)]
    assert len(secret) >= 24
    assert secret not in "".join([*outputs, repr(lease), caplog.text])
