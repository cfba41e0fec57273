"""Multi-lock acquisition with `lock_all`."""

import time

import pytest

from lockframework import LockLost, LockTimeout
from tests.contract.lock_kinds import restrict_to_kinds
from tests.support import wait_until
from tests.support.threads import run_in_thread

pytestmark = restrict_to_kinds("lock_all")


def test_lock_all_acquires_each_name_once_in_sorted_order(context, client, other_client):
    with client.locks.lock_all(iter("cabac"), wait=0) as leases:
        assert sorted(leases, key=lambda name: leases[name].fence) == ["a", "b", "c"]
        for name, lease in leases.items():
            assert (lease.name, lease.held) == (name, True)
            assert other_client.locks.try_acquire(name) is None
    assert context.has_no_lock_state()


def test_lock_all_shares_one_deadline_and_releases_all_locks_on_timeout(
    context, client, other_client
):
    other_client.locks.acquire("b", ttl=0.6).detach()
    with other_client.hold_lock():
        started_at = time.monotonic()
        context_manager = client.locks.lock_all(
            ["a", "b", client.lock_name], wait=0.8, hold_at_least=20
        )
        with pytest.raises(LockTimeout, match="'stock'"), context_manager:
            pytest.fail("the body ran without one of its locks")
        assert 0.8 <= time.monotonic() - started_at < 0.6 + 0.75
    assert context.has_no_lock_state()


def test_lock_all_with_opposite_name_orders_does_not_deadlock(client, other_client):
    balances = {"a": 0, "b": 0}

    def transfer_repeatedly(contender, source, target):
        for _ in range(15):
            with contender.locks.lock_all([source, target]):
                initial_balances = dict(balances)
                time.sleep(0.001)
                balances.update(
                    {source: initial_balances[source] - 1, target: initial_balances[target] + 2}
                )

    for worker in [
        run_in_thread(transfer_repeatedly, client, "a", "b"),
        run_in_thread(transfer_repeatedly, other_client, "b", "a"),
    ]:
        worker.result()
    assert balances == {"a": 15, "b": 15}


@pytest.mark.parametrize("loss_cause", ["expired", "deleted"])
def test_lock_all_reacquires_lease_lost_while_waiting_for_later_name(
    context, client, other_client, loss_cause
):
    def acquire_both_locks(**options):
        with client.locks.lock_all(["a", client.lock_name], **options) as leases:
            return [lease.fence for lease in leases.values()], client.locks.inspect("a").holders

    with other_client.hold_lock():
        future = run_in_thread(
            acquire_both_locks, **{"ttl": 0.5, "renew": False} if loss_cause == "expired" else {}
        )
        wait_until(context.get_waiters)
        if loss_cause == "deleted":
            time.sleep(0.2)  # lock_all does not revalidate a very recent grant.
            assert context.redis.delete(context.prefix + "a")
        wait_until(lambda: "a" not in context.get_stored_keys())
    fences, holders = future.result()
    assert [holder.fence for holder in holders] == fences[:1]


def test_lock_all_raises_lock_lost_and_releases_other_names_when_one_is_lost(context, client):
    with (
        pytest.raises(LockLost, match="'stock'"),
        client.locks.lock_all(["a", client.lock_name, "z"]),
    ):
        context.delete_lock_key()
    assert context.has_no_lock_state()
