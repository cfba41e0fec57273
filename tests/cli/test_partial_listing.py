"""`list` and `top` in a Cluster that has lost a primary."""

from redis.crc import key_slot

from lockframework.cli.lock_scan import ScanFailure, ScanResult
from lockframework.cli.output import console
from lockframework.cli.top import _render_screen
from tests.support import Cluster, wait_until

NAMES = [f"order:{index:02}" for index in range(30)]


def test_list_and_top_show_reachable_locks_and_name_failed_primary(
    require_cluster_support, write_config, create_container, prefix, run_cli
):
    with Cluster(node_timeout=60) as cluster:
        write_config(cluster.redis)
        locks = create_container(cluster.redis).locks()
        for name in NAMES:
            locks.acquire(name, ttl=120).detach()
        failed_primary = cluster.get_primary(prefix + NAMES[0])
        expected_names = [
            name for name in NAMES if cluster.get_primary(prefix + name) is not failed_primary
        ]
        (replica,) = cluster.get_replicas(failed_primary)
        replica.kill()
        failed_primary.kill()

        for command in "list", "top":
            text_result, json_result = run_cli(command), run_cli(command, "--json")
            assert text_result.exit_status == json_result.exit_status == 69
            assert sorted(row[0] for row in text_result.rows[1:]) == expected_names
            assert f"Incomplete: the locks on {failed_primary.address}" in text_result.stderr
            *lock_infos, failure = json_result.json
            assert sorted(lock["name"] for lock in lock_infos) == expected_names
            assert list(failure) == [*lock_infos[0], "server", "error"]
            assert (failure["kind"], failure["server"]) == ("unavailable", failed_primary.address)
        assert run_cli("list", NAMES[0]).stdout == ""

        # With Redis's default of full coverage, the other primaries reject every script.
        slot = key_slot((prefix + NAMES[0]).encode())
        for server in (server for server in cluster.servers if server.is_running):
            server.admin.config_set("cluster-require-full-coverage", "yes")
            server.run_cluster_command("DELSLOTS", slot)
            wait_until(lambda server=server: b"state:fail" in server.run_cluster_command("INFO"))
        result = run_cli("list")
        assert result.exit_status == 69
        assert [row[:2] for row in result.rows[1:]] == [
            [name, "unknown"] for name in expected_names
        ]
        assert "CLUSTERDOWN" in result.stderr
        assert "1 slots have no primary" in result.stderr


def test_top_screen_names_failed_primary():
    with console.capture() as capture:
        console.print(_render_screen(ScanResult(failures=[ScanFailure("a:1", "refused")])))
    assert "Incomplete: the locks on a:1 could not be read: refused" in capture.get()
