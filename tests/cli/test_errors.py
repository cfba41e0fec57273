import pytest

from tests.support import Proxy


def assert_single_error_line(result, expected_status, expected_text):
    assert (result.exit_status, result.stdout) == (expected_status, "")
    assert result.stderr.startswith("lockframework: ")
    assert result.stderr.count("\n") == 1
    assert expected_text in result.stderr


@pytest.mark.parametrize(
    ("args", "expected_status", "expected_text"),
    [
        (["lsit"], 2, "'list'"),
        (["show"], 2, "Missing argument"),
        (["show", ""], 2, "1 to 1024 bytes"),
        (["show", "__lf1:fence"], 2, "reserved"),
        (["show", "caf\udce9"], 2, "UTF-8"),
        (["run", "a", "--wait", "5", "--", "true"], 2, "needs a unit"),
        (["run", "a", "--ttl", "0", "--", "true"], 2, "at least 10ms"),
        (["run", "a", "--limit", "0", "--", "true"], 2, "--limit"),
        (["run", "a", "fetch", "--limit", "5"], 2, "Put -- before"),
        (["list", "--config", "a.yml"], 2, "--config goes before the command"),
        (["list"], 78, "No Redis settings"),
        (["--config", "missing\x1b.yml", "list"], 78, r"missing\x1b.yml"),
    ],
)
def test_invalid_arguments_or_config_print_one_error_line(
    run_cli, args, expected_status, expected_text
):
    assert_single_error_line(run_cli(*args), expected_status, expected_text)


@pytest.mark.parametrize("args", [["list"], ["show", "a"], ["run", "a", "--", "echo", "ran"]])
@pytest.mark.parametrize("topology_name", ["standalone", "sentinel", "cluster"])
def test_unreachable_redis_exits_69_without_printing_password(
    proxy, write_config, run_cli, topology_name, args
):
    proxy.refuse_connections()
    nodes = {"nodes": f"127.0.0.1:{proxy.port}"}
    settings_by_topology = {
        "standalone": {"host": "127.0.0.1", "port": proxy.port},
        "sentinel": {"sentinel": nodes | {"master": "main", "password": "hunter2"}},
        "cluster": {"cluster": nodes},
    }
    write_config(settings_by_topology[topology_name] | {"password": "hunter2"})
    result = run_cli(*args)
    assert_single_error_line(result, 69, "unavailable")
    assert "hunter2" not in result.stderr
    assert len(result.stderr) < 240


@pytest.mark.parametrize("args", [["list"], ["run", "a", "--", "echo", "ran"]])
def test_missing_certificate_file_exits_78(standalone, write_config, run_cli, args):
    write_config(standalone.redis | {"ssl": {"ca-file": "missing.pem"}})
    assert_single_error_line(run_cli(*args), 78, "/missing.pem")


@pytest.mark.parametrize("command", ["show a", "list", "run a --wait 10ms -- true", "doctor"])
def test_command_succeeds_despite_slow_first_discovery(
    sentinel, create_container, write_config, run_cli, command
):
    """A command starts without a topology, and Sentinel discovery takes several round trips."""
    redis = sentinel.redis
    with (
        Proxy(sentinel.sentinels[0].port, delay=0.075) as slow_proxy,
        create_container(redis).locks().lock("b"),
    ):
        redis["sentinel"]["nodes"] = [f"127.0.0.1:{slow_proxy.port}"]
        write_config(redis)
        result = run_cli(*command.split())
    assert (result.exit_status, result.stderr) == (0, "")
