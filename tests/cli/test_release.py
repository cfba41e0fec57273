import io

import pytest

from tests.support import wait_until


def test_release_now_frees_lock_after_showing_holder(
    topology, write_config, create_container, run_cli
):
    write_config(topology.redis)
    locks = create_container(topology.redis).locks()
    lease = locks.acquire("a")
    result = run_cli("release", "a", "--now", stdin="y\n")
    assert result.exit_status == 0
    assert result.stdout.index(str(lease.fence)) < result.stdout.index("[y/N]")
    assert locks.inspect("a").kind == "free"


def test_release_without_now_lets_lease_expire(locks, run_cli):
    lease = locks.acquire("a", ttl=3)
    assert run_cli("release", "a", "--yes").exit_status == 0
    assert locks.inspect("a").holders
    wait_until(lambda: not lease.held)


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_release_without_confirmation_keeps_lock(locks, run_cli, answer):
    with locks.lock("a"):
        result = run_cli("release", "a", "--now", stdin=answer)
    assert (result.exit_status, result.stderr) == (1, "lockframework: Nothing was released\n")


def test_release_keeps_lease_granted_during_prompt(locks, run_cli):
    leases = [locks.acquire("a")]

    class ReacquiringStdin(io.StringIO):
        def readline(self):
            leases.pop().release()
            leases.append(locks.acquire("a"))
            return "y\n"

    result = run_cli("release", "a", "--now", stdin=ReacquiringStdin())
    assert result.exit_status == 1
    assert "ended meanwhile" in result.stderr
    assert locks.leader("a").fence == leases[0].fence


def test_release_of_foreign_key_requires_now(standalone, locks, prefix, run_cli):
    standalone.create_client().set(prefix + "a", "uuid")
    assert "--now deletes" in run_cli("release", "a", "--yes").stderr
    assert locks.inspect("a").kind == "foreign"
    assert run_cli("release", "a", "--yes", "--now").exit_status == 0
    assert "is free" in run_cli("release", "a").stderr
