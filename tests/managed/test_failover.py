"""A failover behind one address, where a demoted server closes a connection at its first write."""

import pytest

from tests.contract.context import LockTestContext
from tests.contract.lock_kinds import LOCK_KINDS
from tests.support.managed_service import ManagedService
from tests.support.service_profiles import SERVICE_PROFILES


@pytest.mark.parametrize("runtime", ["blocking", "asyncio"])
def test_lease_and_waiter_survive_failover_and_failback(prefix, runtime):
    with (
        ManagedService(SERVICE_PROFILES["elasticache"]) as service,
        LockTestContext(service, prefix, LOCK_KINDS["exclusive"], runtime) as context,
    ):
        client, other_client = context.create_client(), context.create_client()
        with client.hold_lock() as lease:
            waiter = context.enqueue_waiter(other_client, wait=30)
            for _ in "failover", "failback":
                service.run_failover()
                # The wait is shorter than the ttl, so a false report of a restart would exceed it.
                other_client.locks.acquire("another", wait=10).release()
                client.locks.acquire("another", wait=10).release()
                lease.renew()
                assert not waiter.done()
        assert waiter.result().fence > lease.fence
