"""Holders and waiters whose process is blocked, killed, suspended or forked."""

import os
import signal
import time

import pytest

from lockframework import LockLost
from tests.support import wait_until

TTL = 0.6


def hold_lock_until_killed(client, send_message, **options):
    with client.hold_lock(**options) as lease:
        send_message(lease.fence)
        signal.pause()


def acquire_and_report_grant(client, send_message, **options):
    send_message(client.run_critical_section(wait=60, **options))


def suspend_while_holding_lock(client, send_message):
    with pytest.raises(LockLost), client.hold_lock(ttl=TTL) as lease:
        send_message(lease.fence)
        os.kill(os.getpid(), signal.SIGSTOP)
        send_message(lease.held)
    send_message("raised")


def fork_while_holding_lock(client, send_message, other_mode):
    """Fork a child that exits the `with` block, acquires a new lock and waits for the parent's."""
    with pytest.raises(LockLost, match="fork"), client.hold_lock(ttl=TTL) as lease:
        if os.fork():
            signal.pause()
        signal.alarm(60)
        send_message(lease.held)
    with client.locks.lock("child-lock", ttl=TTL):
        send_message("left")
        client.mode = other_mode
        send_message(client.run_critical_section())
    send_message("released")


def test_lease_is_renewed_while_holder_blocks_thread_or_loop_beyond_ttl(
    context, client, other_client
):
    with client.hold_lock(ttl=TTL) as lease:
        waiter = context.enqueue_waiter(other_client)
        client.run_in_runtime(time.sleep, 1.5 * TTL)
        assert lease.held
        assert not waiter.done()
    assert waiter.result()


def test_waiter_is_granted_when_killed_holder_expires(context, other_client):
    """The waiter's regular heartbeat would be up to a second later."""
    holder = context.start_subprocess(hold_lock_until_killed, ttl=TTL)
    holder.receive_message()
    waiter = context.enqueue_waiter(other_client)
    holder.kill_process()
    inspect_started_at = time.monotonic()
    (killed_holder,) = context.get_holders()
    inspect_finished_at = time.monotonic()
    assert (
        inspect_started_at - 0.005
        < waiter.result().entered_at - killed_holder.time_left
        < inspect_finished_at + 0.25
    )


def test_holder_suspended_beyond_ttl_detects_loss_immediately_on_resume(context, other_client):
    holder = context.start_subprocess(suspend_while_holding_lock)
    fence = holder.receive_message()
    with other_client.hold_lock() as next_lease:
        assert next_lease.fence > fence
        holder.resume_process()
        assert holder.receive_message() is False
        assert holder.receive_message() == "raised"


def test_forked_child_does_not_release_or_renew_parent_lease_and_can_acquire_locks(context):
    parent = context.start_subprocess(fork_while_holding_lock, other_mode=context.kind.other_mode)
    is_held_in_child = parent.receive_message()
    assert not is_held_in_child
    assert parent.receive_message() == "left"
    wait_until(context.get_waiters)
    # Let the parent renew, so that its lease expires after the first ttl of the child's own lock.
    time.sleep(TTL / 2)
    assert [holder.pid for holder in context.get_holders()] == [parent.pid]
    os.kill(parent.pid, signal.SIGKILL)
    assert parent.receive_message()
    assert parent.receive_message() == "released"


def test_killed_waiter_does_not_delay_next_waiter(context, other_client):
    with other_client.hold_lock():
        waiter = context.start_subprocess(acquire_and_report_grant)
        wait_until(context.get_waiters)
        next_waiter = context.enqueue_waiter(other_client)
        waiter.kill_process()
        # Redis detects a closed connection only at the end of an event loop iteration.
        assert context.get_waiters()
    assert waiter.pid not in [holder.pid for holder in context.get_holders()]
    assert not context.get_waiters()
    assert next_waiter.result()


@pytest.mark.parametrize("topology", ["standalone"], indirect=True)  # The test takes over 4 s.
def test_suspended_waiter_is_dequeued_within_5_s_and_keeps_its_ticket(context, other_client):
    """If the lock is released sooner, the suspended waiter is granted it and blocks the queue."""

    def resume_first_waiter():
        waiter.resume_process()
        wait_until(
            lambda: [entry.pid for entry in context.get_waiters()] == [waiter.pid, os.getpid()]
        )

    with other_client.hold_lock():
        waiter = context.start_subprocess(acquire_and_report_grant)
        wait_until(context.get_waiters)
        waiter.suspend_process()
        suspended_at = time.monotonic()
        second_waiter, third_waiter = (
            context.enqueue_waiter(other_client, resume_first_waiter),
            context.enqueue_waiter(other_client),
        )
        time.sleep(max(suspended_at + 4 - time.monotonic(), 0))
    assert second_waiter.result().entered_at - suspended_at < 5
    assert (
        second_waiter.result().fence < waiter.receive_message().fence < third_waiter.result().fence
    )


def test_grant_received_after_its_expiry_is_rejected(context, other_client):
    with other_client.hold_lock():
        waiter = context.start_subprocess(acquire_and_report_grant, ttl=0.4)
        wait_until(context.get_waiters)
        waiter.suspend_process()
    assert [holder.pid for holder in context.get_holders()] == [waiter.pid]
    with other_client.hold_lock() as lease:
        waiter.resume_process()
        wait_until(context.get_waiters)
        assert not waiter.has_pending_message()
    assert waiter.receive_message().fence > lease.fence
