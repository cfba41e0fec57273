"""`doctor`, `list` and `top` on the imitations of managed services."""

import pytest

from tests.cli.test_doctor import get_failed_checks
from tests.support.managed_service import ManagedService
from tests.support.service_profiles import SERVICE_PROFILES

# Twemproxy cannot work, and the other two differ from the rest in nothing that `doctor` reads.
DOCTOR_SERVICES = sorted(
    SERVICE_PROFILES.keys() - {"twemproxy", "elasticache", "hidden_subscribers"}
)


@pytest.fixture
def service(request, write_config):
    profile = SERVICE_PROFILES[request.param]
    if profile.is_sharded:
        request.getfixturevalue("require_cluster_support")
    with ManagedService(profile) as service:
        write_config(service.redis)
        yield service


@pytest.mark.parametrize("service", DOCTOR_SERVICES, indirect=True)
def test_doctor_finds_no_problem(service, run_cli):
    result = run_cli("doctor", "--json")
    assert all(status == "warning" for _, status in get_failed_checks(result)), result.stdout
    profile = service.profile
    assert ("recorded in keys without a ttl" in result.stdout) == profile.can_evict
    is_sharded_endpoint = profile.is_sharded and not profile.uses_cluster_api
    assert ("sharded endpoint" in result.stdout) == is_sharded_endpoint


@pytest.mark.parametrize(
    "service", ["memorystore", "redis_cloud_sharded", "elasticache_serverless"], indirect=True
)
def test_list_and_top_show_held_locks_and_no_internal_keys(service, create_container, run_cli):
    locks = create_container(service.redis).locks()
    with locks.lock("a"), locks.semaphore("b{", 2), locks.read("c"):
        expected_rows = [["a", "exclusive"], ["b{", "semaphore"], ["c", "read"]]
        for command in "list", "top":
            assert sorted(row[:2] for row in run_cli(command).rows[1:]) == expected_rows
        assert service.evict_keys()
        assert [row[:2] for row in run_cli("list").rows[1:]] == expected_rows
        assert [lock["name"] for lock in run_cli("list", "b*", "--json").json] == ["b{"]
    assert run_cli("list", "--json").json == []


@pytest.mark.parametrize("service", ["envoy"], indirect=True)
def test_list_error_names_scan_if_proxy_rejects_it(service, run_cli):
    result = run_cli("list")
    assert result.exit_status == 69
    assert "needs SCAN" in result.stderr


@pytest.mark.parametrize("service", ["twemproxy"], indirect=True)
def test_doctor_names_proxy_that_closes_connection(service, write_config, run_cli):
    for redis in service.default_redis, service.redis:
        write_config(redis)
        result = run_cli("doctor", "--json")
        assert get_failed_checks(result) == {("reachability", "problem")}
        assert "Twemproxy" in result.json["checks"][0]["fix"]
