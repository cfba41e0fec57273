"""The immutable settings models.

After validation, a duration is a `timedelta`, a secret is a `SecretStr`, and "no limit" is None.
"""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Literal, NotRequired, TypedDict, Unpack

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from lockframework.config import value_types
from lockframework.config.error_messages import describe_first_error
from lockframework.errors import ConfigError


class _SettingsSection(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True
    )


class SslSettings(_SettingsSection):
    """The TLS settings. By default, the server's certificate and host name are verified.

    Attributes:
        ca_file: The path of the PEM certificates to trust. Defaults to None, which uses the
            system's certificates.
        cert_file: The path of the PEM client certificate. Defaults to None.
        key_file: The path of the client's PEM private key. Requires `cert_file`. Defaults to None.
        key_password: The password of the private key. Defaults to None.
        server_name: The name that every server's certificate must have, which is also sent as
            SNI. Defaults to None, which uses the host of each connection.
        fingerprints: The SHA-256 fingerprints of the accepted server certificates, as a list or
            one comma-separated string. They replace the verification of the issuer, the name and
            the validity period. Defaults to None.
        cert_reqs: `"none"` accepts any certificate, unless `fingerprints` is set. `"optional"` is
            equivalent to the default, `"required"`.
        check_hostname: Whether the certificate's name is verified. Defaults to true.
        enabled: Whether connections use TLS. Defaults to true if `ca_file`, `cert_file`,
            `server_name` or `fingerprints` is set, and to false otherwise.
    """

    ca_file: value_types.PemFile = None
    cert_file: value_types.PemFile = None
    key_file: value_types.PemFile = None
    key_password: value_types.OptionalSecret = None
    server_name: value_types.OptionalHost = None
    fingerprints: value_types.Fingerprints = None
    cert_reqs: value_types.CertificateRequirement = "required"
    check_hostname: bool = True
    # A certificate implies TLS, so that a forgotten flag does not result in plaintext.
    enabled: bool = Field(
        default_factory=lambda fields: any(
            map(fields.get, ("ca_file", "cert_file", "server_name", "fingerprints"))
        )
    )

    @field_validator("key_file")
    @classmethod
    def _require_cert_file(cls, key_file: str | None, info: ValidationInfo) -> str | None:
        if key_file and not info.data.get("cert_file"):
            raise ValueError("needs ssl.cert-file beside it")
        return key_file


class PoolSettings(_SettingsSection):
    """The limits of the Redis connection pool.

    Attributes:
        max_active: The maximum number of connections, at least 1. None or a negative number means
            no limit. Defaults to 50.
        max_wait: How long to wait for a free connection, as a duration. Zero fails immediately.
            None, `"forever"` or a negative duration means no limit. Defaults to 5 seconds.
    """

    max_active: value_types.PoolSize = 50
    max_wait: value_types.PoolWait = timedelta(seconds=5)

    @field_validator("max_active")
    @classmethod
    def _reject_empty_pool(cls, max_active: int | None) -> int | None:
        if max_active == 0:
            raise ValueError("must be at least 1, or -1 for no limit")
        return max_active


class SentinelSettings(_SettingsSection):
    """The sentinels that report the address of the primary.

    Attributes:
        master: The name under which the sentinels monitor the primary. Required.
        nodes: The addresses of the sentinels. Accepts a list of `host:port` strings or
            `(host, port)` pairs, or one comma-separated string. Required.
        username: The ACL user on the sentinels, not on the primary. Defaults to None.
        password: The password of the sentinels, not of the primary. Defaults to None.
    """

    master: str = Field(min_length=1)
    nodes: value_types.NodeList
    username: value_types.OptionalText = None
    password: value_types.OptionalSecret = None


class ClusterSettings(_SettingsSection):
    """The seed nodes of a Redis Cluster.

    Attributes:
        nodes: The addresses of one or more nodes, from which the others are discovered. Accepts
            the same forms as `SentinelSettings.nodes`. Required.
    """

    nodes: value_types.NodeList


# The fields of RedisSettings that still apply when the configured server is replaced, for example
# by LOCKFRAMEWORK_REDIS_URL.
CLIENT_SETTING_NAMES = ("timeout", "connect_timeout", "client_name", "pool")


class RedisSettings(_SettingsSection):
    """The Redis connection settings.

    The order of precedence is `sentinel`, `cluster`, `unix_socket`, and then `host` and `port`.
    After validation, at most one of the first three is set. `Settings` describes the forms of a
    duration.

    Attributes:
        host: The host name or IP address of a single server. Defaults to `"localhost"`.
        port: The TCP port of a single server. Defaults to 6379.
        sentinel: The Sentinel settings. Defaults to None.
        cluster: The Cluster settings. Defaults to None.
        ssl: The TLS settings. TLS is disabled by default.
        unix_socket: The path of a Unix socket. Cannot be combined with TLS. Defaults to None.
        database: The database index, which must be 0 in a cluster. Defaults to 0.
        username: The ACL user. Defaults to None, which is the server's default user.
        password: The password. Defaults to None.
        timeout: How long to wait for a reply, as a duration. Zero or less selects the default,
            which is 5 seconds.
        connect_timeout: How long to wait for a connection, as a duration. Zero or less selects
            the default, None, which uses `timeout`.
        client_name: The connection name that `CLIENT LIST` shows, in ASCII without spaces.
            Defaults to None.
        protocol: The RESP version, 2 or 3. With 2, no `HELLO` is sent. Defaults to None, which
            uses 3, or 2 if the server rejects `HELLO`.
        pool: The limits of the connection pool. Defaults to `PoolSettings()`.
    """

    # The order of the fields matters, because a validator sees only the preceding fields.
    host: value_types.Host = "localhost"
    port: value_types.Port = 6379
    sentinel: SentinelSettings | None = None
    cluster: ClusterSettings | None = None
    ssl: SslSettings = Field(default_factory=SslSettings)
    unix_socket: value_types.OptionalText = None
    database: int = Field(default=0, ge=0)
    username: value_types.OptionalText = None
    password: value_types.OptionalSecret = None
    timeout: value_types.SpringDuration = timedelta(seconds=5)
    connect_timeout: value_types.SpringDuration | None = None
    client_name: value_types.OptionalText = None
    protocol: value_types.ProtocolVersion = None
    pool: PoolSettings = Field(default_factory=PoolSettings)

    @field_validator("cluster", "unix_socket", mode="before")
    @classmethod
    def _apply_topology_precedence(cls, value: object, info: ValidationInfo) -> object:
        return None if info.data.get("sentinel") or info.data.get("cluster") else value

    @field_validator("unix_socket")
    @classmethod
    def _reject_tls_on_unix_socket(cls, path: str | None, info: ValidationInfo) -> str | None:
        if path and "ssl" in info.data and info.data["ssl"].enabled:
            raise ValueError("cannot carry TLS: remove it, or turn ssl off")
        return path

    @field_validator("database")
    @classmethod
    def _validate_cluster_database(cls, database: int, info: ValidationInfo) -> int:
        if database and info.data.get("cluster"):
            raise ValueError("must be 0, the only database of a cluster")
        return database

    @field_validator("timeout", "connect_timeout")
    @classmethod
    def _replace_nonpositive_timeout(
        cls, timeout: timedelta | None, info: ValidationInfo
    ) -> object:
        if timeout is None or timeout > timedelta(0):
            return timeout
        return cls.model_fields[str(info.field_name)].default

    @field_validator("client_name")
    @classmethod
    def _validate_client_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[!-~]+", name):
            raise ValueError("must be ASCII with no spaces, or Redis rejects it")
        return name


class Policy(_SettingsSection):
    """The default timing options of the locks whose names match a pattern.

    The arguments of a call override these values. In `LockSettings.policies`, an unset field
    inherits the value of the `lock` section instead of the default below. `Settings` describes the
    forms of a duration.

    Attributes:
        ttl: The duration after which a lease expires unless it is renewed, and therefore how long
            a crashed holder can block other clients. At least 10 ms. Defaults to 30 seconds.
        wait: How long an acquire call waits for the lock, as a duration. Zero does not wait. None
            or `"forever"` means no limit. Defaults to 60 seconds.
        max_hold: The maximum duration of a lease, including renewals. At least 10 ms. None or
            `"forever"` means no limit. Defaults to None.
    """

    ttl: value_types.Ttl = timedelta(seconds=30)
    wait: value_types.WaitTimeout = timedelta(seconds=60)
    max_hold: value_types.MaxHold = None


class LockSettings(Policy):
    """The `lock` section. `Settings` describes the forms of a duration.

    Attributes:
        ttl: The default of `Policy.ttl` for all locks, as a duration. Defaults to 30 seconds.
        wait: The default of `Policy.wait` for all locks, as a duration. Defaults to 60 seconds.
        max_hold: The default of `Policy.max_hold` for all locks, as a duration. Defaults to None,
            which means no limit.
        prefix: The non-empty prefix of every lock key. It may contain one `{tag}`, which puts all
            locks in one Cluster slot. Defaults to `"lock:"`.
        policies: The timing options by lock name pattern, in which `*` matches any text. Of several
            matching patterns, the one with the most literal characters applies. Empty by default.
        replicas: The number of replicas that must acknowledge a grant, or 0 for none. Defaults to
            `"auto"`, which derives the number from the primary's replicas.
        allow_eviction: Whether to accept a server with an `allkeys-*` eviction policy.
            Defaults to false.
        shutdown_grace: How long shutdown waits for open `with` blocks, as a duration. Defaults to
            5 seconds.
        opentelemetry: Whether to report OpenTelemetry metrics and spans. Defaults to false.
        json_format: The format that the container's templates write, `"jackson"` or `"plain"`.
            Defaults to `"jackson"`.
    """

    prefix: str = "lock:"
    policies: dict[str, Policy] = {}
    replicas: value_types.ReplicaCount = "auto"
    allow_eviction: bool = False
    shutdown_grace: value_types.NonNegativeDuration = timedelta(seconds=5)
    opentelemetry: bool = False
    json_format: Literal["jackson", "plain"] = "jackson"

    @field_validator("prefix")
    @classmethod
    def _validate_prefix(cls, prefix: str) -> str:
        if not prefix:
            raise ValueError('must not be empty: remove it to get "lock:"')
        if not re.fullmatch(r"[^{}]*(\{[^{}]+\}[^{}]*)?", prefix):
            raise ValueError("may have braces only as one complete {tag}, as in {locks}:")
        return prefix

    @field_validator("policies")
    @classmethod
    def _inherit_unset_policy_fields(
        cls, policies: dict[str, Policy], info: ValidationInfo
    ) -> dict[str, Policy]:
        def fill_unset_fields(policy: Policy) -> Policy:
            unset_names = Policy.model_fields.keys() - policy.model_fields_set
            return policy.model_copy(update={name: info.data.get(name) for name in unset_names})

        return {pattern: fill_unset_fields(policy) for pattern, policy in policies.items()}


class SettingsArguments(TypedDict):
    """The keyword arguments of `Settings`. A mapping has the field names of the model as keys."""

    redis: RedisSettings | Mapping[str, object]
    lock: NotRequired[LockSettings | Mapping[str, object]]


class Settings(BaseSettings):
    """The complete, immutable configuration.

    `Settings(redis=..., lock=...)` accepts each section as a model or as a mapping of field names
    to values. It reads no file and no environment variable; `load_settings` reads both.

    A duration is a number of seconds, a `timedelta`, or a string with a unit, such as `"500ms"` or
    `"PT30S"`, of at most 365 days. In the `redis` section, a string of digits is milliseconds, as
    in Spring. Every duration is stored as a `timedelta`, and every password as a `SecretStr`.

    Attributes:
        redis: The Redis connection settings. Required; `{}` selects all defaults.
        lock: The lock settings. Defaults to `LockSettings()`.

    Raises:
        ConfigError: `redis` is missing, a key is unknown, or a value is invalid.
    """

    model_config = SettingsConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    redis: RedisSettings
    lock: LockSettings = Field(default_factory=LockSettings)

    def __init__(self, **sections: Unpack[SettingsArguments]) -> None:
        try:
            super().__init__(**sections)
        except ValidationError as error:
            field_path, problem = describe_first_error(error)
            raise ConfigError(f"{'.'.join(field_path)} {problem}") from None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Restrict pydantic-settings to the constructor's arguments."""
        return (init_settings,)
