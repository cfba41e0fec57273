"""The core of the contract suite, on each service on which locks must work."""

import time
from itertools import product

import pytest

from lockframework import LockLost
from tests.contract import (
    test_external_operations,
    test_lease_lifetime,
    test_mutual_exclusion,
    test_process_faults,
    test_read_write,
    test_semaphore,
)
from tests.contract.context import LockTestContext
from tests.contract.lock_kinds import LOCK_KINDS
from tests.support import wait_until
from tests.support.service_profiles import SERVICE_PROFILES

SERVICES = [name for name in SERVICE_PROFILES if name != "twemproxy"]
EVICTING_SERVICES = [name for name in SERVICES if SERVICE_PROFILES[name].can_evict]
RUNTIMES = "blocking", "asyncio"
VARIANTS = list(product(LOCK_KINDS, RUNTIMES))


def parametrize_all_kinds(services, offset):
    """Run a test on each service with each lock kind. The runtimes alternate, from `offset`."""
    cases = [
        (service, kind, RUNTIMES[(service_index + kind_index + offset) % len(RUNTIMES)])
        for service_index, service in enumerate(services)
        for kind_index, kind in enumerate(LOCK_KINDS)
    ]
    return pytest.mark.parametrize(("service", "kind", "runtime"), cases, indirect=["service"])


def parametrize_one_variant(services, offset):
    """Run a slow test once on each service. The variant rotates, starting at `offset`."""
    cases = [
        (service, *VARIANTS[(index + offset) % len(VARIANTS)])
        for index, service in enumerate(services)
    ]
    return pytest.mark.parametrize(("service", "kind", "runtime"), cases, indirect=["service"])


@pytest.fixture
def context(service, prefix, kind, runtime):
    with LockTestContext(service, prefix, LOCK_KINDS[kind], runtime) as context:
        yield context


@pytest.fixture
def client(context):
    return context.create_client()


@pytest.fixture
def other_client(context):
    return context.create_client(context.kind.other_mode)


# Until a process has found that scripts cannot see its subscription, its waiters are overtaken.
@parametrize_all_kinds([name for name in SERVICES if name != "hidden_subscribers"], offset=0)
def test_exclusion_handoff_and_revocation(context, client, other_client):
    """The contract tests share their clients, because connecting takes most of the time."""
    clients = client, other_client
    test_mutual_exclusion.test_holder_blocks_conflicting_client_until_release(*clients)
    test_mutual_exclusion.test_contended_critical_sections_do_not_overlap_and_fences_increase(
        *clients
    )
    test_mutual_exclusion.test_waiters_are_granted_in_fifo_order_before_new_client(
        context, *clients
    )
    test_mutual_exclusion.test_release_atomically_grants_lock_to_next_waiter(context, *clients)
    test_external_operations.test_force_release_now_grants_lock_to_next_waiter_immediately(
        context, *clients
    )
    if context.kind is LOCK_KINDS["read_write"]:
        test_read_write.test_readers_share_lock_and_block_writer_until_last_release(*clients)
        test_read_write.test_consecutive_readers_at_queue_head_are_granted_together(
            context, *clients
        )
    elif context.kind is LOCK_KINDS["semaphore"]:
        test_semaphore.test_semaphore_grants_exactly_limit_permits_to_waiters(context, *clients)
    assert context.has_no_lock_state()


@parametrize_one_variant(SERVICES, offset=0)
def test_renewal_and_expiry_under_eviction_pressure(service, context, client, other_client):
    """A service with `noeviction` evicts nothing, and runs this test without pressure."""
    with service.apply_eviction_pressure():
        test_process_faults.test_lease_is_renewed_while_holder_blocks_thread_or_loop_beyond_ttl(
            context, client, other_client
        )
        test_lease_lifetime.test_lease_expires_locally_before_next_holder_is_granted(
            client, other_client, {"ttl": 0.2, "renew": False}, 0.2, "ttl"
        )


@parametrize_one_variant(EVICTING_SERVICES, offset=3)
def test_contention_under_eviction_pressure(service, client, other_client):
    with service.apply_eviction_pressure():
        test_mutual_exclusion.test_contended_critical_sections_do_not_overlap_and_fences_increase(
            client, other_client
        )


@parametrize_all_kinds(EVICTING_SERVICES, offset=1)
def test_evicted_lock_stays_held_and_is_released(service, context, client, other_client):
    with client.hold_lock() as lease:
        service.evict_keys()
        assert not context.redis.exists(context.lock_key)
        assert other_client.is_acquire_blocked()
        service.evict_keys()
        lease.renew()
        assert context.redis.exists(context.lock_key)
        service.evict_keys()
    assert other_client.run_critical_section(wait=0).fence > lease.fence


@parametrize_one_variant(["elasticache_serverless", "redis_cloud_sharded", "envoy"], offset=5)
def test_holder_detects_flush_before_its_next_renewal(context, client):
    with pytest.raises(LockLost), client.hold_lock(ttl=60) as lease:
        context.redis.flushdb()
        wait_until(lambda: not lease.held, timeout=3)


@parametrize_one_variant(["hidden_subscribers"] * 2, offset=0)
def test_waiter_that_scripts_cannot_see_is_granted_despite_new_clients(
    context, client, other_client
):
    lease = other_client.acquire_lease()
    waiter = context.enqueue_waiter(client)
    deadline = time.monotonic() + 3
    while lease and not waiter.done():
        assert time.monotonic() < deadline
        lease.release()
        lease = other_client.locks.try_acquire(context.lock_name)
    if lease:
        lease.release()
    assert waiter.result()


@parametrize_one_variant(["memorystore"], offset=0)
def test_force_release_stops_renewal_after_eviction(service, client, other_client):
    lease = client.acquire_lease()
    assert other_client.locks.force_release(client.lock_name)
    service.evict_keys()
    with pytest.raises(LockLost):
        lease.renew()
