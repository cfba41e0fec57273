"""The samples that need no framework."""

import importlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from lockframework import StaleFence
from tests.support import wait_until


def test_inventory_sample_reserves_exactly_available_stock(start_sample, sandbox):
    assert start_sample("inventory").wait_for_exit() == "5 reserved, 7 refused\n"
    assert sandbox.redis_template().get("stock:lamp") == 0


def test_payments_sample_charges_each_order_once(start_sample):
    assert sorted(start_sample("payments").wait_for_exit().splitlines()) == [
        *["order 1: already paid"] * 2,
        "order 1: charged 2500 cents",
        *["order 2: already paid"] * 2,
        "order 2: charged 990 cents",
    ]


def test_transfer_sample_completes_transfers_in_opposite_directions(start_sample):
    assert start_sample("transfer").wait_for_exit() == "{'account:1': 50, 'account:2': 150}\n"


def test_transfer_with_stale_fence_writes_nothing(sandbox, monkeypatch):
    sample, locks = importlib.import_module("transfer"), sandbox.locks()
    sample.create_accounts("bank.db", {"a": 100, "b": 0, "c": 0})

    def run_competing_transfer(balance, amount):
        with monkeypatch.context() as patch:
            patch.setattr(sample, "approve_transfer", original_approve)
            locks.force_release("a", now=True)
            with ThreadPoolExecutor() as executor:
                executor.submit(sample.transfer_funds, locks, "bank.db", "a", "c", 100).result()

    original_approve = sample.approve_transfer
    monkeypatch.setattr(sample, "approve_transfer", run_competing_transfer)
    with pytest.raises(StaleFence):
        sample.transfer_funds(locks, "bank.db", "a", "b", 100)
    with closing(sqlite3.connect("bank.db")) as connection:
        assert dict(connection.execute("SELECT name, balance FROM accounts")) == {
            "a": 0,
            "b": 0,
            "c": 100,
        }


def test_nightly_job_is_skipped_when_started_after_first_run_exits(start_sample):
    assert start_sample("nightly_job").wait_for_exit() == "sent 42 invoices\n"
    assert (
        start_sample("nightly_job").wait_for_exit() == "skipped: another host has tonight's run\n"
    )


def test_standby_is_elected_when_leader_stops(start_sample, sandbox):
    locks = sandbox.locks()
    processes_by_pid = {
        process.pid: process for process in (start_sample("leader"), start_sample("leader"))
    }
    wait_until(lambda: locks.inspect("outbox-relay").queue, 60)
    leader = processes_by_pid.pop(locks.leader("outbox-relay").pid)
    (standby,) = processes_by_pid.values()
    leader.wait_for_output("relaying")
    assert standby.output == ""
    assert leader.terminate_and_wait().endswith("no longer the leader\n")
    assert locks.leader("outbox-relay").pid == standby.pid
    standby.wait_for_output("relaying")
