import os
import signal
import threading
from pathlib import Path

import pytest

from lockframework import Lease
from tests.cli.conftest import is_process_running, wait_for_pid_file
from tests.support import wait_until

SPAWN_CHILD_SCRIPT = "sleep 60 & echo $! > child; wait"
# The child ignores SIGTERM. The shell records SIGTERM in a file, and continues to wait.
IGNORE_SIGTERM_SCRIPT = (
    "trap '' TERM; sleep 60 & trap 'echo > got-sigterm' TERM; echo $! > child; wait; wait"
)


def call_after_command_starts(action):
    threading.Thread(target=lambda: wait_for_pid_file("child") and action()).start()


def test_run_exports_fence_returns_exit_status_and_releases_lock(
    topology, write_config, create_container, run_cli
):
    write_config(topology.redis)
    locks = create_container(topology.redis).locks()
    with locks.lock("a") as earlier_lease:
        pass
    result = run_cli("run", "a", "--", "sh", "-c", "echo $LOCKFRAMEWORK_FENCE; exit 3")
    assert (result.exit_status, result.stderr) == (3, "")
    with locks.lock("a", wait=0) as later_lease:
        assert earlier_lease.fence < int(result.stdout) < later_lease.fence


def test_run_exits_75_without_starting_command_if_lock_is_busy(locks, run_cli):
    with locks.lock("a"):
        result = run_cli("run", "a", "--", "echo", "ran")
        assert run_cli("run", "a", "--quiet", "--wait", "50ms", "--", "echo", "ran") == (75, "", "")
    assert (result.exit_status, result.stdout) == (75, "")
    assert f"process {os.getpid()}" in result.stderr


@pytest.mark.parametrize("wait", ["30s", "forever"])
def test_run_with_wait_starts_command_after_release(locks, run_cli, wait):
    lease = locks.acquire("a")
    threading.Thread(
        target=lambda: wait_until(lambda: locks.inspect("a").queue) and lease.release()
    ).start()
    assert run_cli("run", "a", "--wait", wait, "--", "echo", "ran") == (0, "ran\n", "")


def test_run_with_limit_acquires_semaphore_permit(locks, run_cli):
    with locks.semaphore("a", 2):
        assert run_cli("run", "a", "--limit", "2", "--", "true").exit_status == 0
        assert "limit=2" in run_cli("run", "a", "--limit", "3", "--", "true").stderr
        with locks.semaphore("a", 2):
            assert run_cli("run", "a", "--limit", "2", "--", "true").exit_status == 75


def test_run_with_at_least_keeps_lock_after_command_exits(locks, run_cli):
    assert run_cli("run", "a", "--at-least", "1m", "--", "true").exit_status == 0
    assert 40 < locks.leader("a").time_left <= 60


def test_run_completes_command_if_max_hold_is_below_ttl(standalone, write_config, run_cli):
    write_config(standalone.redis, ttl="10m", policies={"a": {"max-hold": "30s"}})
    assert run_cli("run", "a", "--", "sh", "-c", "sleep 0.2; echo ran") == (0, "ran\n", "")


def test_run_leaves_lock_free_if_command_cannot_start(locks, run_cli):
    Path("not-executable").touch()
    Path("invalid-executable").touch(0o755)
    assert run_cli("run", "a", "--at-least", "1m", "--", "no-such-command").exit_status == 127
    assert run_cli("run", "a", "--at-least", "1m", "--", "./not-executable").exit_status == 126
    assert run_cli("run", "a", "--", "./invalid-executable").exit_status == 126
    assert locks.inspect("a").kind == "free"


def test_run_exits_128_plus_signal_if_command_is_killed(locks, run_cli):
    assert run_cli("run", "a", "--", "sh", "-c", "kill -s KILL $$").exit_status == 137


def test_run_waits_briefly_for_orphans_then_terminates_them(locks, run_cli):
    assert run_cli("run", "a", "--", "sh", "-c", "(sleep 0.1; echo late) &").stdout == "late\n"
    result = run_cli("run", "a", "--ttl", "3s", "--", "sh", "-c", "sleep 60 & echo $! > child")
    assert result.exit_status == 0
    assert "left running" in result.stderr
    assert not is_process_running(wait_for_pid_file("child"))


def test_run_sends_sigterm_then_sigkill_if_lock_is_lost(standalone, locks, prefix, run_cli):
    call_after_command_starts(lambda: standalone.create_client().delete(prefix + "a"))
    result = run_cli("run", "a", "--ttl", "3s", "--", "sh", "-c", IGNORE_SIGTERM_SCRIPT)
    assert result.exit_status == 70
    assert result.stderr.count("\n") == 1
    assert "deleted" in result.stderr
    assert Path("got-sigterm").exists()
    wait_until(lambda: not is_process_running(wait_for_pid_file("child")))


def test_run_does_not_start_command_if_lock_is_already_lost(locks, run_cli, monkeypatch):
    monkeypatch.setattr(Lease, "time_left", 0.0)
    Path("invalid-executable").touch(0o755)  # Starting this file would exit with 126.
    assert run_cli("run", "a", "--", "./invalid-executable").exit_status == 70


def test_run_exits_70_if_release_detects_lost_lock(standalone, locks, prefix, run_cli):
    call_after_command_starts(
        lambda: standalone.create_client().delete(prefix + "a") and Path("may-exit").touch()
    )
    script = "echo $$ > child; until [ -e may-exit ]; do sleep 0.01; done"
    assert run_cli("run", "a", "--", "sh", "-c", script).exit_status == 70


def test_run_sends_sigterm_before_lease_expires_if_redis_is_unreachable(
    standalone, proxy, write_config, locks, run_cli
):
    write_config(standalone.redis | {"port": proxy.port}, policies={"a": {"ttl": "3s"}})
    call_after_command_starts(proxy.refuse_connections)
    result = run_cli("run", "a", "--", "sh", "-c", IGNORE_SIGTERM_SCRIPT)
    assert result.exit_status == 70
    assert Path("got-sigterm").exists()  # After the deadline, only SIGKILL is sent.
    wait_until(lambda: not is_process_running(wait_for_pid_file("child")))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_watchdog_kills_command_if_run_is_killed_or_suspended(locks, spawn_cli, signal_number):
    process = spawn_cli("run", "a", "--ttl", "1500ms", "--", "sh", "-c", IGNORE_SIGTERM_SCRIPT)
    child_pid = wait_for_pid_file("child")
    os.killpg(process.pid, signal_number)
    with locks.lock("a", wait=10):
        wait_until(lambda: not is_process_running(child_pid), timeout=2)


def test_run_forwards_stdin_and_signals(locks, spawn_cli):
    script = f"read line; trap 'echo $line' USR1; {SPAWN_CHILD_SCRIPT}; wait"
    process = spawn_cli("run", "a", "--", "sh", "-c", script)
    print("hello", file=process.stdin, flush=True)
    child_pid = wait_for_pid_file("child")
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "hello\n"
    assert is_process_running(child_pid)
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert not is_process_running(child_pid)
    assert locks.inspect("a").kind == "free"


def test_run_removes_queue_entry_on_sigint(locks, spawn_cli):
    with locks.lock("a"):
        process = spawn_cli("run", "a", "--wait", "forever", "--", "echo", "ran")
        wait_until(lambda: locks.inspect("a").queue, timeout=30)
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("", "")
        assert process.returncode == -signal.SIGINT
        assert not locks.inspect("a").queue
