"""TLS, expiring tokens, and the errors for the services on which locks cannot work."""

import hashlib
import ssl
from dataclasses import replace

import pytest
from redis.auth.token import SimpleToken
from redis.credentials import StreamingCredentialProvider

from lockframework import ConfigError, LockContainer, LockUnavailable, Settings, load_settings
from tests.support import wait_until
from tests.support.managed_service import ManagedService
from tests.support.service_profiles import SERVICE_PROFILES


class RotatingTokenProvider(StreamingCredentialProvider):
    def __init__(self, username, token):
        self._username, self._token, self._callback = username, token, None

    def get_credentials(self):
        return self._username, self._token

    def rotate_token(self, token):
        self._token = token
        self._callback(SimpleToken(token, -1, 0, {"oid": self._username}))

    def on_next(self, callback):
        self._callback = callback

    def on_error(self, callback):
        pass

    def is_streaming(self):
        return True


@pytest.mark.parametrize("service", ["heroku"], indirect=True)
@pytest.mark.parametrize("query", ["ssl_cert_reqs=none", "ssl_fingerprints={fingerprint}"])
def test_url_parameter_accepts_self_signed_certificate(service, create_container, tmp_path, query):
    certificate = ssl.PEM_cert_to_DER_cert(service.certificate_path.read_text())
    query = query.format(fingerprint=hashlib.sha256(certificate).hexdigest())
    config_path = tmp_path / "application.yml"
    url = f"rediss://:{service.password}@127.0.0.1:{service.proxy.port}?{query}"
    config_path.write_text(f"redis:\n  url: {url}\n")
    with create_container(load_settings(config_path).redis).locks().lock("a") as lease:
        assert lease.held


@pytest.mark.parametrize(
    ("service", "should_trust_issuer", "expected_setting"),
    [("heroku", False, "ssl.fingerprints"), ("azure_cluster_api", True, "ssl.server-name")],
    indirect=["service"],
)
def test_certificate_error_names_setting_that_fixes_it(
    service, create_container, should_trust_issuer, expected_setting
):
    ca_file = str(service.certificate_path) if should_trust_issuer else None
    redis = service.default_redis | {"ssl": {"enabled": True, "ca_file": ca_file}}
    with pytest.raises(LockUnavailable, match="certificate verify failed") as exc_info:
        create_container(redis).locks().acquire("a", wait=0.5)
    assert expected_setting in str(exc_info.value)


@pytest.mark.parametrize("service", ["azure_cluster_api"], indirect=True)
def test_lease_survives_token_expiry(service, prefix, request):
    admin = service.primary.admin
    admin.execute_command("ACL SETUSER entra reset on >old-token >new-token ~* &* +@all")
    provider = RotatingTokenProvider("entra", "old-token")
    settings = Settings(redis=service.redis, lock={"prefix": prefix})
    container = LockContainer(settings=settings, credential_provider=provider)
    request.addfinalizer(container.shutdown_resources)
    with container.locks().lock("a") as lease:
        assert "old-token" in service.proxy.list_connection_passwords()
        provider.rotate_token("new-token")
        admin.execute_command("ACL SETUSER entra <old-token")
        service.proxy.close_connections_with_password("old-token")
        wait_until(lambda: "old-token" not in service.proxy.list_connection_passwords())
        lease.renew()
    assert not container.locks().inspect("a").holders


@pytest.mark.parametrize("service", ["twemproxy"], indirect=True)
@pytest.mark.parametrize("redis_settings", [{}, {"protocol": 2}])
def test_error_names_cause_if_proxy_closes_connection_on_unknown_command(
    service, create_container, redis_settings
):
    with pytest.raises((LockUnavailable, ConfigError), match=r"(?i)proxy"):
        create_container(service.default_redis | redis_settings).locks().acquire("a", wait=0.5)


def test_allkeys_policy_with_hidden_limit_is_refused_with_fix(create_container):
    profile = replace(SERVICE_PROFILES["redis_cloud"], eviction_policy="allkeys-lru")
    with (
        ManagedService(profile) as service,
        pytest.raises(ConfigError, match=r"allkeys-lru.*volatile-"),
    ):
        create_container(service.redis).locks().acquire("a", wait=0)
