import os
import threading
from contextlib import contextmanager

import pytest

from lockframework.cli.output import format_duration
from tests.support import wait_until

UNPRINTABLE_NAME = "[bold]a[/] :smile: \x1b[2J\x9b\n\u202e"
ESCAPED_NAME = r"[bold]a[/] :smile: \x1b[2J\x9b\n\u202e"


@contextmanager
def acquire_with_waiters(locks, name, waiter_count):
    with locks.acquire(name) as lease:
        threads = [
            threading.Thread(target=lambda: locks.acquire(name, shared=True).release())
            for _ in range(waiter_count)
        ]
        for thread in threads:
            thread.start()
        wait_until(lambda: len(locks.inspect(name).queue) == waiter_count)
        yield lease
    for thread in threads:
        thread.join()


def test_list_shows_every_lock_kind(topology, write_config, create_container, prefix, run_cli):
    write_config(topology.redis)
    locks = create_container(topology.redis).locks()
    topology.create_client().set(prefix + "java", "uuid")
    order_leases = [locks.acquire(f"order:{index:02}") for index in range(20)]
    with (
        acquire_with_waiters(locks, "busy", 2),
        locks.semaphore("pool", 3),
        locks.acquire("report", shared=True),
        locks.acquire("report", shared=True),
    ):
        header, busy_row, java_row, *order_rows, pool_row, report_row = run_cli("list").rows
    assert header == ["NAME", "KIND", "HOLDER", "AGE", "LEFT", "WAITING"]
    assert (busy_row[:2], busy_row[-1]) == (["busy", "exclusive"], "2")
    assert busy_row[2].endswith(f":{os.getpid()}")
    assert java_row == ["java", "foreign", "-", "-", "forever", "0"]
    assert [row[0] for row in order_rows] == [lease.name for lease in order_leases]
    assert pool_row[:3] == ["pool", "semaphore", "1/3"]
    assert (report_row[1], report_row[3]) == ("read", "+1")


def test_list_spans_multiple_scan_pages_and_inspect_batches(standalone, locks, prefix, run_cli):
    names = [f"{index:04}" for index in range(2500)]
    standalone.create_client().mset({prefix + name: "x" for name in names})
    assert [lock["name"] for lock in run_cli("list", "--json").json] == names
    standalone.create_client().delete(*(prefix + name for name in names))


def test_list_pattern_treats_only_asterisk_as_wildcard(
    standalone, write_config, create_container, prefix, run_cli
):
    write_config(standalone.redis, prefix=prefix + "[x]*?\\")
    standalone.create_client().set(prefix + "x--a[1]", "only a glob would match this")
    locks = create_container(standalone.redis, prefix=prefix + "[x]*?\\").locks()
    with locks.lock_all(["a[1]", "a1", "b?", "bb"]):
        for pattern, names in ("a[1]", ["a[1]"]), ("b?", ["b?"]), ("*1*", ["a1", "a[1]"]):
            assert [lock["name"] for lock in run_cli("list", pattern, "--json").json] == names
    assert run_cli("list").stdout.startswith("No lock matches '*'")


def test_list_shows_key_with_invalid_name_as_foreign(standalone, locks, prefix, run_cli):
    for suffix in b"", b"n" * 1025, b"\xac\xed":
        standalone.create_client().set(prefix.encode() + suffix, "x", ex=60)
    lock_infos = run_cli("list", "--json").json
    assert [lock["name"] for lock in lock_infos] == ["", r"\xac\xed", "n" * 1025]
    assert all(lock["kind"] == "foreign" and lock["holders"][0]["time_left"] for lock in lock_infos)


def test_commands_escape_markup_and_control_characters_in_names(locks, run_cli):
    with locks.lock_all([UNPRINTABLE_NAME, "\ud800"]):
        for args in ["list"], ["top"], ["show", UNPRINTABLE_NAME], ["release", UNPRINTABLE_NAME]:
            assert ESCAPED_NAME in run_cli(*args).stdout
        assert run_cli("list", "--json").stdout.strip().isprintable()
        assert [lock["name"] for lock in run_cli("list", "--json").json] == [
            UNPRINTABLE_NAME,
            "\ud800",
        ]
        assert ESCAPED_NAME in run_cli("run", UNPRINTABLE_NAME, "--", "true").stderr


def test_show_prints_holders_and_queue_without_token(
    topology, write_config, create_container, run_cli
):
    write_config(topology.redis)
    with acquire_with_waiters(create_container(topology.redis).locks(), "a", 1) as lease:
        text_result, json_result = run_cli("show", "a"), run_cli("show", "a", "--json")
    title_row, _, _, holder_row, _, _, waiter_row = text_result.rows
    assert title_row == ["Lock", "'a':", "exclusive"]
    assert (holder_row[1], holder_row[-1]) == (str(os.getpid()), str(lease.fence))
    assert waiter_row[1:3] == [str(os.getpid()), "read"]
    assert list(json_result.json) == ["name", "kind", "limit", "holders", "queue"]
    assert list(json_result.json["holders"][0]) == ["host", "pid", "fence", "age", "time_left"]
    assert list(json_result.json["queue"][0]) == ["host", "pid", "kind", "waited"]
    assert lease.token.split(":")[1] not in text_result.stdout + json_result.stdout
    assert run_cli("show", "a") == (0, "Lock 'a': free\n", "")


def test_top_sorts_by_descending_contention(locks, run_cli):
    with locks.lock("a"), acquire_with_waiters(locks, "b", 1), acquire_with_waiters(locks, "c", 2):
        assert [row[0] for row in run_cli("top").rows] == ["NAME", "c", "b", "a"]
        assert [lock["name"] for lock in run_cli("top", "--json").json] == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0, "0.0s"), (59.94, "59.9s"), (59.96, "1m00s"), (3599.6, "1h00m"), (90000, "1d01h")],
)
def test_format_duration_rounds_to_at_most_two_units(seconds, expected):
    assert format_duration(seconds) == expected


def test_show_prints_hint_if_name_includes_prefix(standalone, write_config, prefix, run_cli):
    write_config(standalone.redis)
    assert "without the prefix" in run_cli("show", prefix + "a").stdout
    assert "without the prefix" not in run_cli("show", "a").stdout
