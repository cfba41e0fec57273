"""Lease duration: ttl, renewal, `max_hold`, `hold_at_least` and release."""

import time

import pytest

from lockframework import LockLost
from tests.contract.lock_kinds import single_lock_kinds_only
from tests.support import wait_until
from tests.support.threads import run_in_thread


@pytest.mark.parametrize(
    ("options", "expected_duration", "expected_reason"),
    [({"ttl": 0.6, "max_hold": 0.7}, 0.7, "max_hold"), ({"ttl": 0.2, "renew": False}, 0.2, "ttl")],
    ids=["renewed_until_max_hold", "not_renewed"],
)
def test_lease_expires_locally_before_next_holder_is_granted(
    client, other_client, options, expected_duration, expected_reason
):
    started_at = time.monotonic()
    with (
        pytest.raises(LockLost, match=expected_reason),
        client.hold_lock(**options) as lease,
        other_client.hold_lock(),
    ):
        assert not lease.held
        assert time.monotonic() - started_at > expected_duration - 0.01


def test_renew_extends_but_never_shortens_lease(context, client):
    with client.hold_lock(ttl=5, renew=False) as lease:
        lease.renew(20)
        assert 15 < context.get_holders()[0].time_left <= 20
        lease.renew(0.01)
        lease.renew()
        assert 15 < context.get_holders()[0].time_left <= 20
        assert 15 < lease.time_left < 20
    with pytest.raises(LockLost, match="released"):
        lease.renew()
    assert context.has_no_lock_state()


def test_renew_is_capped_by_max_hold(context, client):
    with client.hold_lock(max_hold=5) as lease:
        assert context.get_holders()[0].time_left <= 5
        lease.renew(20)
        assert context.get_holders()[0].time_left <= 5.1


def test_hold_at_least_keeps_lock_after_release_and_shutdown(context, client, other_client):
    started_at = time.monotonic()
    with client.hold_lock(hold_at_least=0.3) as lease:
        pass
    assert not lease.held
    client.container.shutdown_resources()
    assert other_client.run_critical_section().entered_at - started_at > 0.29


@single_lock_kinds_only
def test_garbage_collected_lease_logs_warning_and_expires(client, other_client, caplog):
    started_at = time.monotonic()
    client.acquire_lease(ttl=0.3)
    assert other_client.run_critical_section().entered_at - started_at > 0.29
    wait_until(lambda: "'stock' was dropped without a release" in caplog.text)


@single_lock_kinds_only
def test_release_works_from_any_thread_and_is_idempotent(client, other_client):
    lease = client.acquire_lease()
    assert other_client.is_acquire_blocked()
    run_in_thread(lease.release).result()
    with other_client.hold_lock(wait=0):
        lease.release()
        assert client.is_acquire_blocked()
