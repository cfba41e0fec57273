import signal

import pytest
from redis import ConnectionError, Redis

from tests.cli.conftest import is_process_running


def test_sandbox_stops_server_when_command_exits(spawn_cli):
    script = "trap 'exit 7' INT; echo $LOCKFRAMEWORK_REDIS_URL; read _"
    process = spawn_cli("sandbox", "--", "sh", "-c", script)
    with Redis.from_url(process.stdout.readline().strip()) as redis:
        pid = redis.info()["process_id"]
        process.send_signal(signal.SIGINT)
        assert process.wait() == 7
        assert not is_process_running(pid)
        with pytest.raises(ConnectionError):
            redis.ping()


def test_sandbox_exports_config_and_profile_options(run_cli, tmp_path):
    options = "--config", "shop.yml", "--profile", "a", "--profile", "b"
    result = run_cli(
        *options, "sandbox", "printenv", "LOCKFRAMEWORK_CONFIG", "SPRING_PROFILES_ACTIVE"
    )
    assert result == (0, f"{tmp_path / 'shop.yml'}\na,b\n", "")


def test_sandbox_prints_install_hint_if_redis_server_is_missing(run_cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = run_cli("sandbox", "--", "/bin/sh", "-c", "echo ran")
    assert (result.exit_status, result.stdout) == (78, "")
    assert "apt install redis-server" in result.stderr


def test_demo_oversells_only_without_lock(spawn_cli):
    process = spawn_cli("demo")
    stdout, stderr = process.communicate()
    assert (process.returncode, stderr) == (0, "")
    rows = [line.split() for line in stdout.splitlines() if " + " in line]
    (stock, sold_without_lock), (_, sold_with_lock) = (map(int, row[3:5]) for row in rows)
    assert sold_without_lock > stock == sold_with_lock
