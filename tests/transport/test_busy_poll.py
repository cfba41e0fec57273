"""How often a wait busy-polls. A simulated clock keeps the machine's speed out of the result."""

import pytest

from lockframework.transport import busy_poll
from lockframework.transport.busy_poll import BusyPoller

EVENTS = [(3, 1)]


class SimulatedMachine:
    """Provides the clock, `sched_yield` and the `poll` object."""

    def __init__(self):
        self.time, self.yield_duration, self.busy_poller = 1.0, 10e-6, BusyPoller()
        self._reply_at, self._poll_timeouts = 0.0, []

    def yield_core(self):
        self.time += self.yield_duration

    def poll(self, timeout):
        self._poll_timeouts.append(timeout)
        return EVENTS if timeout or self.time >= self._reply_at else []

    def wait_for_reply(self, latency):
        """Return whether the wait busy-polled, and whether it blocked."""
        started_at, self._reply_at, self._poll_timeouts = self.time, self.time + latency, []
        assert self.busy_poller.wait_for_events(self, 5) == EVENTS
        return self.time > started_at, 5000 in self._poll_timeouts


@pytest.fixture
def machine(monkeypatch):
    machine = SimulatedMachine()
    monkeypatch.setattr(busy_poll, "monotonic", lambda: machine.time)
    monkeypatch.setattr(busy_poll.os, "sched_yield", machine.yield_core)
    return machine


def test_low_latency_reply_is_received_without_blocking(machine):
    assert {machine.wait_for_reply(100e-6) for _ in range(100)} == {(True, False)}


def test_polling_backs_off_at_high_latency_and_resumes_at_low_latency(machine):
    assert sum(machine.wait_for_reply(1e-3)[0] for _ in range(1000)) < 15
    assert [machine.wait_for_reply(100e-6) for _ in range(300)][-40:] == [(True, False)] * 40


def test_yield_that_costs_a_time_slice_stops_polling(machine):
    machine.yield_duration = 4e-3
    assert sum(machine.wait_for_reply(100e-6)[0] for _ in range(250)) == 1


def test_overlapping_polls_back_off_at_high_latency(machine):
    """The tasks of an event loop overlap, and a later poll must not extend an earlier one."""
    end_times, poll_count = [], 0
    for _ in range(3000):
        if end_time := machine.busy_poller.start_polling():
            end_times.append(end_time)
            poll_count += 1
        machine.time += 100e-6
        end_times = [each for each in end_times if machine.busy_poller.should_continue(each)]
    assert poll_count < 50
