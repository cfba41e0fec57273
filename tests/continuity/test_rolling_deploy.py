"""A process of the previous release shares locks with the current code on one server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.continuity.contention import KINDS, release_leases
from tests.continuity.deployments import enable_eviction
from tests.production.lock_helpers import enqueue_waiter
from tests.support import wait_until

RELEASED_COMMIT = "2abd281"
PROJECT_ROOT = Path(__file__).parents[2]


class ReleasedClient:
    """A context manager that runs `released_client.py` with the package in `source_directory`."""

    def __init__(self, source_directory, settings):
        program_path = Path(__file__).with_name("released_client.py")
        self._process = subprocess.Popen(
            [sys.executable, program_path, json.dumps(settings)],
            env=os.environ | {"PYTHONPATH": str(source_directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self._process.pid
        self.package_path = Path(self.read_result())

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.communicate()

    def send_command(self, *command):
        print(json.dumps(command), file=self._process.stdin, flush=True)

    def read_result(self):
        """Return the fence of the client's lease after a command, or None if it holds none."""
        return json.loads(self._process.stdout.readline())

    def run_command(self, *command):
        self.send_command(*command)
        return self.read_result()


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    git_command = ["git", "-C", PROJECT_ROOT]
    try:
        subprocess.run([*git_command, "cat-file", "-e", RELEASED_COMMIT], check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"the Git history does not contain commit {RELEASED_COMMIT}")
    directory = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output([*git_command, "archive", RELEASED_COMMIT, "lockframework"])
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory


def assert_hand_off_in_both_directions(locks, released_client, name, options, released_options):
    lease = locks.acquire(name, **options)
    assert released_client.run_command("acquire", name, released_options) is None
    released_client.send_command("acquire", name, released_options | {"wait": 10})
    wait_until(lambda: locks.inspect(name).queue)
    lease.release()
    assert released_client.pid in [holder.pid for holder in locks.inspect(name).holders]
    released_fence = released_client.read_result()
    assert released_fence > lease.fence

    assert locks.try_acquire(name, **options) is None
    waiter = enqueue_waiter(locks, name, **options)
    assert released_client.run_command("get_fence") == released_fence
    assert not waiter.done()
    released_client.run_command("release")
    assert not locks.inspect(name).queue  # The release itself has granted the lock.
    with waiter.result(5) as lease:
        assert lease.fence > released_fence


@pytest.mark.parametrize("can_evict", [False, True], ids=["noeviction", "volatile-lru"])
def test_released_and_current_code_exclude_and_hand_off_to_each_other(
    create_services, server, prefix, source_directory, can_evict
):
    if can_evict:
        enable_eviction(server)
    settings = {"redis": server.redis, "lock": {"prefix": prefix, "allow_eviction": can_evict}}
    with ReleasedClient(source_directory, settings) as released_client:
        assert released_client.package_path.is_relative_to(source_directory)
        for locks in create_services(server.redis):
            for name, kind in KINDS.items():
                options = kind.client_mode.acquire_options
                permits = [
                    locks.acquire(name, **options) for _ in range(kind.reserved_permit_count)
                ]
                assert_hand_off_in_both_directions(
                    locks, released_client, name, options, kind.other_mode.acquire_options
                )
                release_leases(permits)
