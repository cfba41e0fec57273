"""Grants after a replica becomes unresponsive or disconnects, until a discovery follows."""

import pytest

from lockframework.config import Address
from lockframework.discovery.snapshot import ExpectedReplicas, TopologySnapshot
from lockframework.durability import acceptance, replication
from lockframework.durability.replication import ReplicationTracker
from lockframework.durability.server_info import parse_replication_info
from lockframework.util.clock import get_time

PRIMARY = Address("primary", 1)


class SimulatedPrimary:
    """Acts as the `Topology` of a tracker, and feeds it the INFO replies of one primary."""

    def __init__(self, is_info_allowed):
        self._is_info_allowed = is_info_allowed
        self.confirmed_at = get_time()
        self.tracker = ReplicationTracker(PRIMARY, "auto", self)
        self.report_replicas(2)

    def get_primary_confirmed_at(self, address):
        return self.confirmed_at

    def request_refresh(self):
        """Do nothing, because each test sets `confirmed_at` itself."""

    def report_replicas(self, replica_count, sync_count=None):
        expected_replicas = ExpectedReplicas(connected_count=replica_count)
        self.snapshot = TopologySnapshot([PRIMARY], {PRIMARY: expected_replicas}, 0)
        info = b"state=online,offset=9,lag=0\r\n" * replica_count
        info += b"connected_slaves:%d\r\n" % replica_count
        info += b"sync_full:%d\r\n" % (sync_count or replica_count)
        if self._is_info_allowed:
            self.tracker.update_from_info(parse_replication_info(info))
        else:
            self.tracker.update_from_discovery()

    def get_required_ack_count(self):
        return acceptance.get_required_ack_count(self.tracker.get_snapshot(), get_time())

    def accepts_grant(self, ack_count):
        self.tracker.record_acks(ack_count)
        now = replication.get_time()
        return not acceptance.find_primary_rejection(self.tracker.get_snapshot(), ack_count, now)


@pytest.fixture(params=[True, False], ids=["with INFO", "INFO denied"])
def primary(request):
    return SimulatedPrimary(request.param)


def test_grant_requires_all_acks_while_partition_is_suspected(primary):
    primary.tracker.record_missing_acks(1)
    assert primary.get_required_ack_count() == 2
    assert [primary.accepts_grant(count) for count in (1, 2, 1)] == [False, True, False]


@pytest.mark.parametrize("disconnects_first", [False, True])
def test_remaining_replicas_do_not_rule_out_partition_after_disconnect(primary, disconnects_first):
    primary.report_replicas(1 if disconnects_first else 2)
    primary.tracker.record_missing_acks(1)
    primary.report_replicas(1)
    primary.confirmed_at = get_time() + 0.7  # A sentinel cannot detect a partition this soon.
    primary.report_replicas(1)
    assert not primary.accepts_grant(1)
    primary.confirmed_at = get_time() + 2
    assert primary.accepts_grant(1)


def test_ack_of_new_replica_does_not_replace_that_of_unresponsive_replica(primary):
    primary.tracker.record_missing_acks(1)
    assert primary.get_required_ack_count() > 0  # An INFO therefore follows each write.
    primary.report_replicas(3)
    assert not primary.accepts_grant(2)


@pytest.mark.parametrize("is_first_info", [False, True])
def test_replica_that_connected_and_left_between_infos_requires_discovery(is_first_info):
    primary = SimulatedPrimary(is_info_allowed=True)
    primary.confirmed_at = get_time() - 1
    if is_first_info:
        primary.tracker = ReplicationTracker(PRIMARY, "auto", primary)
    primary.report_replicas(2, sync_count=3)
    assert not primary.accepts_grant(2)
    primary.confirmed_at = get_time()
    primary.report_replicas(2, sync_count=3)
    assert primary.accepts_grant(2)


@pytest.mark.parametrize(
    ("elapsed", "has_missed_acks", "is_still_counted"),
    [(3, False, False), (1, False, True), (3, True, True)],
)
def test_disconnected_replica_is_counted_until_no_partition_is_suspected(
    monkeypatch, elapsed, has_missed_acks, is_still_counted
):
    primary = SimulatedPrimary(is_info_allowed=True)
    primary.report_replicas(3)
    primary.report_replicas(2)
    monkeypatch.setattr(replication, "get_time", lambda: get_time() + elapsed)
    primary.confirmed_at = get_time() + elapsed
    if has_missed_acks:
        primary.tracker.record_missing_acks(1)
    primary.report_replicas(2)
    primary.tracker.record_missing_acks(1)
    assert primary.accepts_grant(2) is not is_still_counted
