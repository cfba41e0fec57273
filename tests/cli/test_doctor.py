import json
import re
from pathlib import Path

import pytest

from lockframework import Settings
from lockframework.cli.doctor.server_checks import check_server_info
from lockframework.durability.server_info import parse_server_info
from tests.production.test_acl import SENTINEL_ACL_RULES
from tests.support import Proxy, Replicated, Server


def get_failed_checks(result):
    """Return (check, status) pairs, except for persistence, which no test server enables."""
    checks = [check for check in result.json["checks"] if check["status"] != "ok"]
    assert all(check["fix"] for check in checks)
    has_problem = any(check["status"] == "problem" for check in checks)
    assert result.exit_status == (not result.json["ok"]) == has_problem
    return {
        (check["check"], check["status"]) for check in checks if check["check"] != "persistence"
    }


def test_doctor_passes_on_healthy_deployment(topology, write_config, run_cli):
    write_config(topology.redis)
    result = run_cli("doctor", "--json")
    assert get_failed_checks(result) <= {("latency", "warning")}
    checks = {"reachability", "latency", "version", "eviction", "persistence", "replicas"}
    assert {check["check"] for check in result.json["checks"]} >= checks | {"permissions"}
    assert topology.password not in result.stdout + result.stderr


def test_doctor_prints_settings_with_sources(standalone, write_config, run_cli, monkeypatch):
    write_config(standalone.redis)
    Path("application.yml").rename("shop.yml")
    Path("shop-prod.yml").write_text("lock:\n  ttl: 7s\n")
    monkeypatch.setenv("LOCK_WAIT", "9s")
    result = run_cli("--config", "shop.yml", "--profile", "prod", "doctor")
    assert ["lock.ttl", "7s", "shop-prod.yml:2"] in result.rows
    assert ["lock.wait", "9s", "$LOCK_WAIT"] in result.rows
    assert "Fix: Set appendonly yes" in result.stdout
    assert standalone.password not in result.stdout


def test_doctor_reports_allkeys_eviction_as_problem_unless_allowed(write_config, run_cli):
    with Server("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru") as server:
        write_config(server.redis)
        assert ("eviction", "problem") in get_failed_checks(run_cli("doctor", "--json"))
        write_config(server.redis, allow_eviction=True)
        assert ("eviction", "warning") in get_failed_checks(run_cli("doctor", "--json"))


def test_doctor_reports_replica_server_and_replica_count_mismatch(write_config, run_cli):
    with Replicated() as deployment:
        for server, replicas, status in [
            (deployment.replica, "auto", "problem"),
            (deployment.primary, 2, "problem"),
            (deployment.primary, 0, "warning"),
        ]:
            write_config(server.redis, replicas=replicas)
            assert ("replicas", status) in get_failed_checks(run_cli("doctor", "--json"))


def test_doctor_reports_cluster_node_configured_as_single_server(cluster, write_config, run_cli):
    write_config(cluster.primaries[0].redis)
    assert ("topology", "problem") in get_failed_checks(run_cli("doctor", "--json"))


def test_doctor_reports_wrong_password_without_printing_it(topology, write_config, run_cli):
    write_config(topology.redis | {"password": "wrong-secret"})
    result = run_cli("doctor", "--json")
    assert get_failed_checks(result) == {("reachability", "problem")}
    assert "redis.password" in result.json["checks"][0]["fix"]
    assert "wrong-secret" not in result.stdout + result.stderr


def test_doctor_warns_if_quorum_check_is_denied(sentinel, write_config, run_cli):
    redis = sentinel.redis
    redis["sentinel"] |= {"username": "no-quorum", "password": "pw"}
    for server in sentinel.sentinels:
        server.admin.execute_command(f"ACL SETUSER no-quorum on >pw {SENTINEL_ACL_RULES}")
    write_config(redis)
    result = run_cli("doctor", "--json")
    assert get_failed_checks(result) == {("sentinels", "warning")}
    assert "+sentinel|ckquorum" in result.stdout


def test_doctor_prints_configuration_warning_once(standalone, tmp_path, run_cli):
    config_path = tmp_path / "importing.yml"
    config_path.write_text(
        json.dumps({"spring": {"redis": standalone.redis, "config.import": "x.yml"}})
    )
    assert run_cli("--config", str(config_path), "doctor").stderr.count("spring.config.import") == 1


def test_doctor_warns_about_unreachable_sentinel(sentinel, proxy, write_config, run_cli):
    proxy.refuse_connections()
    redis = sentinel.redis
    redis["sentinel"]["nodes"].append(f"127.0.0.1:{proxy.port}")
    write_config(redis)
    assert ("sentinels", "warning") in get_failed_checks(run_cli("doctor", "--json"))


def test_doctor_reports_latency_over_quarter_of_shortest_ttl(standalone, write_config, run_cli):
    with Proxy(standalone.port, delay=0.01) as slow_proxy:
        write_config(standalone.redis | {"port": slow_proxy.port}, policies={"a": {"ttl": "20ms"}})
        assert ("latency", "problem") in get_failed_checks(run_cli("doctor", "--json"))


@pytest.mark.parametrize("denied_command", ["evalsha", "zadd", "del"])
def test_doctor_passes_after_suggested_acl_rules_are_granted(
    write_config, prefix, run_cli, denied_command
):
    with Server() as server:
        write_config(server.redis | {"username": "app", "password": "pw"})
        setuser_command = f"ACL SETUSER app reset resetchannels on >pw ~{prefix}*"
        server.admin.execute_command(*f"{setuser_command} +@scripting +@read +@write +time".split())
        server.admin.execute_command("ACL SETUSER app", f"-{denied_command}")
        result = run_cli("doctor", "--json")
        assert get_failed_checks(result) >= {("permissions", "problem"), ("permissions", "warning")}
        fixes = " ".join(check["fix"] or "" for check in result.json["checks"])
        rules = re.findall(r"[+&~][^ .]+", fixes)
        server.admin.execute_command(*setuser_command.split(), *rules, "+scan")
        assert get_failed_checks(run_cli("doctor", "--json")) <= {("latency", "warning")}


@pytest.mark.parametrize(
    ("info_fields", "check", "expected_status"),
    [
        ({"redis_version": "5.0.14"}, "version", "problem"),
        ({"redis_version": "6.0.16"}, "version", "ok"),
        ({"redis_version": "unknown"}, "version", "warning"),
        ({"redis_version": None}, "version", "warning"),
        ({"redis_version": "10.0.0"}, "version", "ok"),
        ({"aof_enabled": 1}, "persistence", "ok"),
        ({"aof_enabled": 1, "aof_last_write_status": "err"}, "persistence", "warning"),
        ({"maxmemory_policy": "allkeys-lru", "maxmemory": 0}, "eviction", "ok"),
        ({"maxmemory_policy": "allkeys-lru", "maxmemory": None}, "eviction", "problem"),
        ({"maxmemory_policy": "volatile-ttl", "maxmemory": 1}, "eviction", "ok"),
        ({"maxmemory_policy": "volatile-lru", "maxmemory": None}, "eviction", "ok"),
        ({"maxmemory_policy": None, "maxmemory": None}, "eviction", "ok"),
        ({"connected_slaves": 1, "slave0": "ip=a,port=1,state=online,lag=0"}, "replicas", "ok"),
        ({"connected_slaves": 1, "slave0": "10.0.0.1,6379,online"}, "replicas", "ok"),
    ],
)
def test_check_status_follows_info_fields(standalone, info_fields, check, expected_status):
    fields = standalone.server.admin.info() | info_fields
    lines = (f"{name}:{value}\r\n" for name, value in fields.items() if value is not None)
    reply = "# Server\r\n" + "".join(lines)
    results = check_server_info(parse_server_info(reply.encode()), Settings(redis=standalone.redis))
    statuses = {check_result.check: check_result.status for check_result in results}
    assert statuses[check] == expected_status
