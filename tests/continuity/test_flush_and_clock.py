"""A running server loses its keys to FLUSHDB, or its clock jumps."""

import pytest

from lockframework import LockUnavailable
from tests.continuity.contention import count_held
from tests.continuity.deployments import wait_for_periodic_check
from tests.continuity.shifted_clock import ShiftedClock
from tests.support import wait_until

ONE_HOUR = 3600


@pytest.fixture
def clock(server):
    with ShiftedClock(server) as clock:
        yield clock


def hold_leases_with_each_renewal_option(contention, services):
    return [
        *contention.hold_locks(services),
        *contention.hold_locks(services, "max_hold:", max_hold=29),  # It is in its last ttl.
        *contention.hold_locks(services, "fixed:", renew=False),
    ]


def test_holder_of_many_leases_detects_flush_within_one_second(create_services, contention, server):
    services = create_services(server.redis)
    leases = [locks.acquire(f"many:{index}") for index, locks in enumerate(services * 500)]
    leases += hold_leases_with_each_renewal_option(contention, services)
    server.admin.flushdb()
    wait_until(lambda: not any(lease.held for lease in leases), 1)


def test_holder_detects_clock_jump_past_its_expiry_within_one_second(
    create_services, contention, clock
):
    leases = hold_leases_with_each_renewal_option(contention, create_services(clock.redis))
    clock.shift_clock(ONE_HOUR)
    wait_until(lambda: not count_held(leases), 1)


def test_clock_jump_to_just_before_expiry_causes_no_second_holder(
    create_services, contention, clock
):
    hold_leases_with_each_renewal_option(contention, create_services(clock.redis))
    contenders = create_services(clock.redis)
    clock.shift_clock(27)
    requests = [
        request
        for group in ("", "max_hold:", "fixed:")
        for request in contention.request_locks(contenders, group, wait=3.2)
    ]
    contention.assert_not_granted(requests)


@pytest.mark.parametrize(
    ("data_loss", "is_new_process"),
    [
        ("restart", False),
        ("restart", True),
        ("flush", False),
    ],
)
def test_fence_rises_after_clock_goes_back_and_data_is_lost(
    create_services, server, clock, data_loss, is_new_process
):
    services = create_services(clock.redis, ttl="1s")
    for locks in services:
        with locks.lock("a") as earlier_lease:
            pass
    wait_for_periodic_check(server)
    clock.shift_clock(-ONE_HOUR)
    server.admin.flushdb() if data_loss == "flush" else clock.restart_server()

    for locks in create_services(clock.redis, ttl="1s") if is_new_process else services[::-1]:
        with locks.lock("a") as lease:
            assert lease.fence > earlier_lease.fence


def test_clock_that_goes_back_repeats_an_earlier_recovery_once(create_services, server, clock):
    """A new process cannot tell how long ago the loss was."""
    locks, _ = create_services(clock.redis, ttl="1s")
    locks.acquire("a").release()
    clock.restart_server()
    locks.acquire("a").release()
    clock.shift_clock(-ONE_HOUR)
    with pytest.raises(LockUnavailable, match="has lost lock keys"):
        create_services(clock.redis)[0].acquire("a", wait=0)
    create_services(clock.redis, ttl="1s")[0].acquire("a", wait=5).release()
    for locks in create_services(clock.redis, ttl="1s"):
        assert locks.try_acquire("a", shared=True)
