"""How each managed service differs from a plain Redis server.

The profiles follow the vendors' documents and users' reports. No real service was contacted.
"""

import re
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class ServiceProfile:
    """The behavior that `ManagedService` and `RespProxy` imitate.

    Attributes:
        eviction_policy: The `maxmemory-policy`. Every server has a `maxmemory`.
        has_replica: Whether the primary has a replica.
        is_sharded: Whether the server is a Cluster node that owns all slots, and therefore replies
            CROSSSLOT to a script whose keys are in several slots.
        uses_cluster_api: Whether clients use `redis.cluster.nodes` instead of `redis.host`.
        certificate_name: The host name in the self-signed TLS certificate, or None for no TLS.
        unknown_commands: The commands that the proxy rejects.
        closes_on_unknown_command: Whether the proxy closes the connection instead of replying.
        closes_on_write_to_replica: Whether the proxy closes the connection instead of forwarding
            a READONLY error.
        info_edits: Maps a multi-line regular expression to its replacement in each INFO reply.
        script_errors: Maps a regular expression to the error for a script whose code matches it.
        script_prelude: Lua code that the proxy puts before each script.
        redis_settings: The `RedisSettings` keywords that the service needs, besides its address.
    """

    eviction_policy: str = "volatile-lru"
    has_replica: bool = False
    is_sharded: bool = False
    uses_cluster_api: bool = False
    certificate_name: str | None = None
    unknown_commands: tuple[str, ...] = ("CONFIG",)
    closes_on_unknown_command: bool = False
    closes_on_write_to_replica: bool = False
    info_edits: dict[str, str] = field(default_factory=dict)
    script_errors: dict[str, str] = field(default_factory=dict)
    script_prelude: str = ""
    redis_settings: dict[str, object] = field(default_factory=dict)

    @property
    def can_evict(self):
        return self.eviction_policy != "noeviction"

    def edit_info(self, text):
        for pattern, replacement in self.info_edits.items():
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        return text

    def find_script_error(self, source):
        """Return the error with which the service rejects the script `source`, or None."""
        code = re.sub(r"--.*", "", source)
        for pattern, error in self.script_errors.items():
            if match := re.search(pattern, code):
                return f"{error}: {' '.join(match[0].split())}"
        return None


def _build_script_prelude(interceptor_body):
    """Return a prelude that runs Lua code before each `redis.call` and `redis.pcall`.

    The code receives `command`, the arguments in upper case and each followed by a space, and
    `args`. If it returns a value, that value replaces the command's reply.
    """
    prelude = """
        local function intercept_command(command, args) %s end
        local function wrap_call(call, should_raise)
          return function(...)
            local reply = intercept_command(string.upper(table.concat({...}, ' ')) .. ' ', {...})
            if not reply then return call(...) end
            if should_raise and reply.err then error(reply) end
            return reply
          end
        end
        local redis = setmetatable(
          {call = wrap_call(redis.call, true), pcall = wrap_call(redis.pcall)}, {__index = redis}
        )
    """
    # A single line keeps the line numbers in the script's errors.
    return " ".join((prelude % interceptor_body).split()) + " "


_REDIS_6_0_PRELUDE = _build_script_prelude("""
    local newer_options = {
      SET = 'GET EXAT PXAT', ZADD = 'GT LT', ZRANGE = 'BYSCORE BYLEX REV LIMIT',
      PEXPIRE = 'NX XX GT LT', PEXPIREAT = 'NX XX GT LT', PUBSUB = 'SHARDNUMSUB',
    }
    local newer_commands = ' ZMSCORE GETDEL GETEX PEXPIRETIME ZMPOP ZRANDMEMBER COPY SPUBLISH '
    local name = string.upper(args[1])
    if string.find(newer_commands, ' ' .. name .. ' ', 1, true) then
      return {err = 'ERR Unknown Redis command called from Lua script: ' .. name}
    end
    for option in string.gmatch(newer_options[name] or '', '%S+') do
      if string.find(command, ' ' .. option .. ' ', 1, true) then
        return {err = 'ERR syntax error: ' .. name .. ' ' .. option}
      end
    end
""")
_ZERO_SUBSCRIBERS_PRELUDE = _build_script_prelude(
    "if string.find(command, '^PUBSUB %a*NUMSUB ') then return {args[3], 0} end"
)

_HIDE_MAXMEMORY = {r"^maxmemory(_human)?:.*\n": ""}
_HIDE_CLUSTER_MODE = {
    r"_mode:cluster": "_mode:standalone",
    "cluster_enabled:1": "cluster_enabled:0",
}
_KEYLESS_COMMANDS = (
    *("HELLO", "INFO", "WAIT", "SUBSCRIBE", "SSUBSCRIBE", "PUBSUB"),
    *("CLIENT", "CLUSTER", "CONFIG", "ROLE", "SCAN", "SCRIPT", "TIME"),
)

_ELASTICACHE_SERVERLESS = ServiceProfile(
    is_sharded=True,
    uses_cluster_api=True,
    unknown_commands=("CONFIG", "WAIT"),
    info_edits={r"^run_id:\w+": "run_id:" + "0" * 40, r"^# Memory\r\n(\w.*\n)*(\r\n)?": ""},
)
_REDIS_CLOUD = ServiceProfile(info_edits=_HIDE_MAXMEMORY)
_DRAGONFLY = ServiceProfile(
    eviction_policy="noeviction",
    has_replica=True,
    info_edits={r",offset=\d+": ""},
    # The server runs Lua 5.1, so this static check replaces the integer semantics of Lua 5.4.
    script_errors={r"\b\d+[eE]\d+\b": "this literal is a float in Lua 5.4"},
)
_ENVOY = ServiceProfile(eviction_policy="noeviction", unknown_commands=_KEYLESS_COMMANDS)

SERVICE_PROFILES = {
    "elasticache": ServiceProfile(has_replica=True, closes_on_write_to_replica=True),
    "elasticache_serverless": _ELASTICACHE_SERVERLESS,
    "elasticache_serverless_as_host": replace(_ELASTICACHE_SERVERLESS, uses_cluster_api=False),
    "memorystore": ServiceProfile(),
    "redis_cloud": _REDIS_CLOUD,
    "redis_cloud_sharded": replace(
        _REDIS_CLOUD,
        is_sharded=True,
        unknown_commands=("CLUSTER", "CONFIG", "WAIT"),
        info_edits=_HIDE_MAXMEMORY | _HIDE_CLUSTER_MODE,
    ),
    "azure_cluster_api": ServiceProfile(
        is_sharded=True,
        uses_cluster_api=True,
        certificate_name="cache.azure.invalid",
        info_edits=_HIDE_MAXMEMORY,
    ),
    "azure_redis_6": ServiceProfile(
        unknown_commands=("CONFIG", "GETDEL", "GETEX", "SPUBLISH", "SSUBSCRIBE", "ZMSCORE"),
        info_edits={r"^redis_version:\S+": "redis_version:6.0.14", r"^valkey_version:.*\n": ""},
        script_prelude=_REDIS_6_0_PRELUDE,
    ),
    "heroku": ServiceProfile(eviction_policy="noeviction", certificate_name="heroku.invalid"),
    "alibaba_proxy": ServiceProfile(
        has_replica=True,
        unknown_commands=("CONFIG", "WAIT"),
        script_errors={
            r"redis\.p?call\b(?!\s*\(\s*['\"]\w+['\"]\s*[,)]).*": (
                "the first parameter of redis.call must be a single literal string"
            ),
            r"redis\.p?call\s*\(\s*['\"](?!TIME|PUBSUB|S?PUBLISH)\w+['\"],(?!\s*KEYS\[\d+\]).*": (
                "all the keys that the script uses should be passed using the KEYS array"
            ),
        },
    ),
    "dragonfly": _DRAGONFLY,
    "dragonfly_without_replica_lines": replace(_DRAGONFLY, info_edits={r"^slave\d+:.*\n": ""}),
    "envoy": _ENVOY,
    "twemproxy": replace(_ENVOY, closes_on_unknown_command=True, redis_settings={"protocol": 2}),
    # It is not known whether a script sees the subscribers behind each vendor's proxy.
    "hidden_subscribers": ServiceProfile(script_prelude=_ZERO_SUBSCRIBERS_PRELUDE),
}
