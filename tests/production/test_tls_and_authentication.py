"""Connections over TLS and Unix sockets, and authentication."""

import logging
import secrets
import time
import traceback

import pytest
import redis as redis_py
from redis import CredentialProvider

from lockframework import LockUnavailable
from lockframework.config import load_settings
from tests.clients.sync_adapter import SyncClientAdapter
from tests.production.lock_helpers import assert_hand_off_works
from tests.support import Standalone, Tls, TlsCluster, TlsSentinel
from tests.support.sync_adapter import SyncAdapter
from tests.support.tls import SERVER_NAME

# Under load, the first discovery of a TLS Cluster can outlast a call with `wait=0`.
DISCOVERY_WAIT = 1


@pytest.fixture(scope="module", params=[Tls, TlsSentinel, TlsCluster])
def tls(request):
    if request.param is TlsCluster:
        request.getfixturevalue("require_cluster_support")
    with request.param() as deployment:
        yield deployment


def test_tls_with_client_certificate_connects_and_reconnects(create_service, tls):
    locks = create_service(tls.redis)
    assert_hand_off_works(locks)
    for client_type in "normal", "pubsub":
        tls.server.admin.client_kill_filter(_type=client_type)
    assert_hand_off_works(locks)


@pytest.mark.parametrize(
    ("ssl_overrides", "expected_message"),
    [({"ca_file": None}, "verify failed"), ({"cert_file": None, "key_file": None}, "")],
    ids=["unknown issuer", "no client certificate"],
)
def test_invalid_certificate_raises_lock_unavailable(
    create_service, tls, ssl_overrides, expected_message
):
    locks = create_service(tls.redis | {"ssl": tls.redis["ssl"] | ssl_overrides})
    with pytest.raises(LockUnavailable) as error_info:
        locks.acquire("a", wait=DISCOVERY_WAIT)
    assert expected_message in str(error_info.value)


def test_tls_host_name_mismatch_raises_lock_unavailable(create_service, tls):
    # "127.1" equals 127.0.0.1. A cluster client would resolve "localhost" before connecting.
    host_alias = "127.1"
    redis = tls.redis | {"host": host_alias}
    for section in redis.keys() & {"sentinel", "cluster"}:
        redis[section]["nodes"] = [redis[section]["nodes"][0].replace("127.0.0.1", host_alias)]
    with pytest.raises(LockUnavailable, match="mismatch"):
        create_service(redis).acquire("a", wait=DISCOVERY_WAIT)


@pytest.fixture(scope="module", params=[Tls, TlsSentinel, TlsCluster])
def named_tls(request):
    """A deployment that is reached by IP address, while its certificate has only a host name."""
    if request.param is TlsCluster:
        request.getfixturevalue("require_cluster_support")
    with request.param(subject_alt_name=f"DNS:{SERVER_NAME}") as deployment:
        yield deployment


@pytest.fixture
def assert_all_components_work(create_container, adapter_loop, background_loop):
    """Return a function that uses both lock services and both templates of a new container."""

    def assert_components_work(redis):
        container, key = create_container(redis), secrets.token_hex(8)
        assert_hand_off_works(container.locks())
        assert_hand_off_works(SyncAdapter(container.async_locks(), adapter_loop))
        async_template = SyncClientAdapter(container.async_redis_template(), background_loop)
        for template in container.redis_template(), async_template:
            template.set(key, 1, fence=1)
            template.transaction([key], lambda transaction: transaction.increment(key))
            assert template.increment(key, 0.5) == 2.5
            assert template.multi_get([key, "missing"]) == [2.5, None]
        with container.timestamp_locks().hold(key):
            pass

    return assert_components_work


@pytest.mark.parametrize("mode", ["server_name", "fingerprints", "check_hostname", "cert_reqs"])
def test_tls_setting_accepts_certificate_without_the_address(
    assert_all_components_work, named_tls, mode
):
    overrides = {
        "server_name": {"server_name": SERVER_NAME},
        "fingerprints": {"fingerprints": ["0" * 64, named_tls.fingerprint], "ca_file": None},
        "check_hostname": {"check_hostname": False},
        "cert_reqs": {"cert_reqs": "none", "ca_file": None},
    }[mode]
    assert_all_components_work(named_tls.redis | {"ssl": named_tls.redis["ssl"] | overrides})


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"server_name": "other.test"}, "mismatch"),
        ({"fingerprints": "0" * 64, "cert_reqs": "none"}, "not in ssl.fingerprints"),
        ({"check_hostname": False, "cert_reqs": "optional", "ca_file": None}, "verify failed"),
    ],
    ids=["server_name", "fingerprints", "issuer"],
)
def test_rejected_certificate_fails_every_component_before_login(
    create_container, background_loop, named_tls, overrides, expected_message
):
    settings = named_tls.redis | {"ssl": named_tls.redis["ssl"] | overrides}
    first_server = getattr(named_tls, "sentinel", named_tls.server)
    first_server.admin.acl_log_reset()
    # A login with a wrong password would appear in the ACL log.
    settings.get("sentinel", settings)["password"] = "wrong"
    container = create_container(settings)
    with pytest.raises(LockUnavailable, match=expected_message):
        container.locks().acquire("a", wait=DISCOVERY_WAIT)
    connection_errors = redis_py.ConnectionError, redis_py.exceptions.RedisClusterException
    with pytest.raises(connection_errors, match=expected_message):
        container.redis().ping()
    with pytest.raises(connection_errors, match=expected_message):
        SyncClientAdapter(container.async_redis(), background_loop).ping()
    assert not first_server.admin.execute_command("ACL", "LOG")


def test_self_signed_certificate_needs_a_url_parameter(
    assert_all_components_work, create_container, monkeypatch, tmp_path
):
    def load_redis_settings(query):
        url = f"rediss://:{server.password}@127.0.0.1:{server.tls_port}?{query}"
        monkeypatch.setenv("LOCKFRAMEWORK_REDIS_URL", url)
        return load_settings(tmp_path).redis

    options = {"subject_alt_name": f"DNS:{SERVER_NAME}", "is_self_signed": True}
    with Tls("--tls-auth-clients", "no", **options) as deployment:
        server = deployment.server
        with pytest.raises(LockUnavailable, match=r"self.signed"):
            create_container(load_redis_settings("")).locks().acquire("a", wait=DISCOVERY_WAIT)
        for query in (
            "ssl_cert_reqs=none",
            f"ssl_fingerprints={deployment.fingerprint}",
            f"ssl_ca_certs={server.directory}/server.crt&ssl_check_hostname=false",
        ):
            assert_all_components_work(load_redis_settings(query))


@pytest.mark.parametrize("protocol", [2, 3])
def test_explicit_protocol_works_for_all_components(assert_all_components_work, topology, protocol):
    assert_all_components_work(topology.redis | {"protocol": protocol})


def test_protocol_2_sends_no_handshake_command_but_auth(
    assert_all_components_work, standalone, proxy
):
    assert_all_components_work(standalone.redis | {"port": proxy.port, "protocol": 2})
    requests = b"".join(proxy.requests)
    assert b"AUTH" in requests
    assert b"HELLO" not in requests
    assert b"SETINFO" not in requests


def test_unix_socket_is_used_for_all_connections(create_service):
    with Standalone("--unixsocket", "redis.sock") as deployment:
        server = deployment.server
        socket_path = str(server.directory / "redis.sock")
        assert_hand_off_works(
            create_service(
                {"unix_socket": socket_path, "password": server.password, "client_name": "app"}
            )
        )
        connection_flags = [
            connection["flags"]
            for connection in server.admin.client_list()
            if connection["name"] == "app"
        ]
        assert connection_flags
        assert all("U" in flags for flags in connection_flags)


class RotatingCredentialProvider(CredentialProvider):
    """Provides the credentials of an ACL user whose password can be rotated on all `servers`."""

    def __init__(self, servers):
        self._servers = servers
        self._user = secrets.token_hex(4)
        self.rotate_password()

    def get_credentials(self):
        return self._user, self._password

    def rotate_password(self):
        self._password = secrets.token_hex(8)
        for server in self._servers:
            rules = f"reset on >{self._password} ~* &* +@all"
            server.admin.execute_command(f"ACL SETUSER {self._user} {rules}")
            server.admin.client_kill_filter(user=self._user)


def test_credential_provider_is_called_for_each_connection(create_service, topology):
    credentials = RotatingCredentialProvider(topology.servers)
    locks = create_service(topology.redis | {"password": "not used"}, credentials=credentials)
    lease = locks.acquire("held")
    credentials.rotate_password()
    assert_hand_off_works(locks)
    lease.renew()
    lease.release()


def assert_login_fails_without_leaking(locks, caplog, *passwords):
    caplog.set_level(logging.DEBUG)
    started_at = time.monotonic()
    with pytest.raises(LockUnavailable, match=r"(?i)password|authenticat") as error_info:
        locks.acquire("a", wait=20)
    assert time.monotonic() - started_at < 10, "a wrong password must fail before wait=20 elapses"
    output = (
        "".join(traceback.format_exception(error_info.value)) + caplog.text + repr(locks.health())
    )
    assert not [password for password in passwords if password in output]


@pytest.mark.parametrize("has_password", [True, False], ids=["wrong", "missing"])
def test_bad_password_fails_immediately_and_is_not_leaked(
    create_service, topology, caplog, has_password
):
    wrong_password = secrets.token_hex(8)
    locks = create_service(topology.redis | {"password": wrong_password if has_password else None})
    assert_login_fails_without_leaking(
        locks, caplog, wrong_password, getattr(topology, "sentinel_password", wrong_password)
    )


def test_wrong_sentinel_password_fails_immediately_and_is_not_leaked(
    create_service, sentinel, caplog
):
    redis, wrong_password = sentinel.redis, secrets.token_hex(8)
    redis["sentinel"]["password"] = wrong_password
    assert_login_fails_without_leaking(
        create_service(redis), caplog, wrong_password, sentinel.password
    )
