"""Confirmation of a primary by mock sentinels. Real ones disagree too briefly to test."""

import math
import threading
import time
from unittest.mock import Mock

import pytest

from lockframework import Settings
from lockframework.config import Address
from lockframework.discovery.factory import create_discovery
from lockframework.discovery.topology import Topology
from lockframework.util.clock import get_time
from tests.support import wait_until

OLD_PORT, NEW_PORT = 1, 2
FAILOVER_FLAGS = "master,failover_in_progress"


def create_report(port, epoch, flags="master"):
    return {"ip": "h", "port": port, "config-epoch": epoch, "flags": flags, "last-ok-ping-reply": 0}


OLD, NEW = create_report(OLD_PORT, 1), create_report(NEW_PORT, 2)
OLD_IN_FAILOVER = create_report(OLD_PORT, 1, FAILOVER_FLAGS)


def create_sentinel_client(get_primary_report, ping_age_ms_by_peer):
    peer_reports = [
        create_report(0, 0) | {"runid": run_id, "last-ok-ping-reply": age_ms}
        for run_id, age_ms in ping_age_ms_by_peer.items()
    ]
    client = Mock()
    client.sentinel_slaves.return_value = []
    pipeline = client.pipeline().sentinel_sentinels().sentinel_master()
    pipeline.execute = lambda: (peer_reports, get_primary_report())
    return client


class MockSentinel:
    """Replaces redis-py's `Sentinel`, with two sentinel clients."""

    def __init__(self):
        self.settings = Settings(redis={"sentinel": {"master": "m", "nodes": "a:1,b:1"}}).redis
        self.sentinels = [
            create_sentinel_client(lambda: self.first_report, {"b": 0}),
            create_sentinel_client(lambda: self.second_report, {"a": 0}),
        ]
        self.set_replies(OLD_PORT, OLD, OLD)

    def set_replies(self, primary_port, first_report, second_report):
        self.primary_port = primary_port
        self.first_report, self.second_report = first_report, second_report

    def discover_master(self, master):
        return "h", self.primary_port

    def is_primary_confirmed(self):
        return create_discovery(self.settings, None).discover_topology().confirm_primaries()


@pytest.fixture
def mock_sentinel(monkeypatch):
    mock_sentinel = MockSentinel()
    monkeypatch.setattr("lockframework.discovery.sentinel.Sentinel", lambda *_, **__: mock_sentinel)
    return mock_sentinel


CASES = {
    "both agree": (OLD_PORT, OLD, OLD, True),
    "first leads a failover": (OLD_PORT, OLD_IN_FAILOVER, OLD, False),
    "second leads a failover": (OLD_PORT, OLD, OLD_IN_FAILOVER, False),
    "first missed a failover": (OLD_PORT, OLD, NEW, False),
    "failover between two queries": (OLD_PORT, NEW, NEW, False),
    "second missed a failover": (NEW_PORT, NEW, OLD, True),
    "second finishes a failover": (NEW_PORT, NEW, create_report(OLD_PORT, 2, FAILOVER_FLAGS), True),
}


@pytest.mark.parametrize(("port", "first", "second", "expected"), CASES.values(), ids=CASES)
def test_primary_is_confirmed_only_without_running_or_later_failover(
    mock_sentinel, port, first, second, expected
):
    mock_sentinel.set_replies(port, first, second)
    assert mock_sentinel.is_primary_confirmed() is expected


def test_sentinel_that_its_peers_cannot_reach_is_not_waited_for(mock_sentinel):
    test_finished = threading.Event()
    mock_sentinel.sentinels = [
        create_sentinel_client(lambda: OLD, {"hung": 5000, "b": 0}),
        create_sentinel_client(lambda: test_finished.wait(10) or NEW, {"a": 0, "b": 0}),
        create_sentinel_client(lambda: OLD, {"a": 0, "hung": 5000}),
    ]
    assert mock_sentinel.is_primary_confirmed()
    test_finished.set()


@pytest.mark.parametrize("peers", [{}, {"b": 0, "leader": 5000}], ids=["reset", "partitioned"])
def test_failover_leader_is_queried_although_first_sentinel_cannot_reach_it(mock_sentinel, peers):
    mock_sentinel.sentinels = [
        create_sentinel_client(lambda: OLD, peers),
        create_sentinel_client(lambda: OLD, {"a": 0, "leader": 0}),
        create_sentinel_client(lambda: time.sleep(0.05) or OLD_IN_FAILOVER, {"b": 0}),
    ]
    assert not mock_sentinel.is_primary_confirmed()


def test_confirmation_does_not_apply_to_another_primary(mock_sentinel):
    topology = Topology(mock_sentinel.settings, None, listener=Mock())
    mock_sentinel.set_replies(NEW_PORT, NEW, NEW)
    wait_until(
        lambda: (
            topology.request_refresh()
            or topology.get_primary_confirmed_at(Address("h", NEW_PORT)) > -math.inf
        )
    )
    mock_sentinel.set_replies(OLD_PORT, OLD, NEW)
    wait_until(
        lambda: topology.request_refresh() or topology.get_address_for_key(b"").port == OLD_PORT
    )
    assert topology.get_primary_confirmed_at(Address("h", OLD_PORT)) == -math.inf


def test_confirmation_time_excludes_search_for_responsive_sentinel(mock_sentinel):
    """Otherwise an unresponsive sentinel would cost a new client a second discovery."""
    mock_sentinel.discover_master = lambda _: time.sleep(0.2) or ("h", OLD_PORT)
    topology, started_at = Topology(mock_sentinel.settings, None, listener=Mock()), get_time()
    topology.request_refresh()
    address = Address("h", OLD_PORT)
    wait_until(lambda: topology.get_primary_confirmed_at(address) > -math.inf)
    assert started_at + 0.2 <= topology.get_primary_confirmed_at(address) <= get_time()
