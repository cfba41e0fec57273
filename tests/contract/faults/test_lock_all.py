"""All names of a `lock_all` share one timeout when Redis is unreachable or unresponsive."""

import time

import pytest

from lockframework import LockUnavailable
from lockframework.events import Acquired
from tests.contract.lock_kinds import restrict_to_kinds
from tests.support import wait_until
from tests.support.threads import run_in_thread

pytestmark = restrict_to_kinds("exclusive")


def test_lock_all_exit_waits_for_one_timeout_when_server_is_unresponsive(context, proxy, client):
    with client.locks.lock_all(list("abcdefgh")):
        proxy.pause_traffic()
        started_at = time.monotonic()
    assert time.monotonic() - started_at < 3
    proxy.resume_traffic()
    wait_until(context.has_no_lock_state)


def start_lock_all_with_fault(context, other_client, client, inject_fault, **options):
    """Start a `lock_all` of two names in a thread, and return its future.

    `inject_fault` is called when the second name is granted, just before `lock_all` renews the
    lease of the first name.
    """

    def inject_fault_on_last_grant(event):
        if isinstance(event, Acquired) and event.name == context.lock_name:
            inject_fault()

    def acquire_both_locks():
        with client.locks.lock_all(["early", context.lock_name], **options) as leases:
            return [lease.held for lease in leases.values()]

    resources = client.container.lock_engine().get_resources()
    resources.context.event_publisher.listeners = [inject_fault_on_last_grant]
    with other_client.hold_lock():
        future = run_in_thread(acquire_both_locks)
        wait_until(lambda: any(waiter.waited > 0.15 for waiter in context.get_waiters()))
    return future


def test_lock_all_retries_through_outage_after_last_grant(context, proxy, other_client):
    client, outage_start_times = context.create_client(redis={"port": proxy.port}), []

    def start_outage():
        proxy.refuse_connections()
        outage_start_times.append(time.monotonic())

    future = start_lock_all_with_fault(context, other_client, client, start_outage)
    wait_until(
        lambda: (
            future.done() or (outage_start_times and time.monotonic() > outage_start_times[0] + 1.2)
        )
    )
    proxy.accept_connections()
    assert future.result() == [True, True]


def test_lock_all_respects_wait_when_server_is_unresponsive_after_last_grant(
    context, proxy, other_client
):
    client = context.create_client(redis={"port": proxy.port, "timeout": "60s"})
    future = start_lock_all_with_fault(
        context, other_client, client, proxy.pause_traffic, wait=3, ttl=240
    )
    with pytest.raises(LockUnavailable):
        future.result(10)
    proxy.resume_traffic()
    wait_until(context.has_no_lock_state)
