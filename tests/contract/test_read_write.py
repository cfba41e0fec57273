"""Read locks: sharing, queue order relative to writers, and independent expiry."""

import threading

from tests.contract.context import DEFAULT_TIMEOUT
from tests.contract.lock_kinds import restrict_to_kinds
from tests.support import wait_until

pytestmark = restrict_to_kinds("read_write")


def test_readers_share_lock_and_block_writer_until_last_release(client, other_client):
    first_lease, second_lease = client.acquire_lease(wait=0), client.acquire_lease(wait=0)
    assert first_lease.fence < second_lease.fence
    first_lease.release()
    assert other_client.is_acquire_blocked()
    second_lease.release()
    assert not other_client.is_acquire_blocked()


def test_queued_writer_blocks_new_readers_until_it_is_cancelled(context, client, other_client):
    with client.hold_lock():
        writer_client = context.create_client(other_client.mode)
        context.enqueue_waiter(writer_client)
        reader = context.enqueue_waiter(client)
        writer_client.container.shutdown_resources()
        assert reader.result()


def test_consecutive_readers_at_queue_head_are_granted_together(context, client, other_client):
    barrier = threading.Barrier(3, timeout=DEFAULT_TIMEOUT)
    with other_client.hold_lock():
        readers = [context.enqueue_waiter(client, barrier.wait) for _ in range(3)]
        writer, late_reader = context.enqueue_waiter(other_client), context.enqueue_waiter(client)
    last_reader_started_at = max(reader.result().entered_at for reader in readers)
    assert last_reader_started_at < writer.result().entered_at < late_reader.result().entered_at


def test_reader_with_short_ttl_does_not_shorten_other_read_lease(context, client, other_client):
    with client.hold_lock() as lease:
        client.acquire_lease(ttl=0.2).detach()
        wait_until(lambda: [holder.fence for holder in context.get_holders()] == [lease.fence])
        assert context.get_holders()[0].time_left > DEFAULT_TIMEOUT
        assert other_client.is_acquire_blocked()


def test_renewing_one_read_lease_does_not_extend_another(client, other_client):
    client.acquire_lease(ttl=0.2).detach()
    with client.hold_lock() as lease:
        lease.renew(60)
        assert other_client.is_acquire_blocked()
    assert other_client.run_critical_section()
