"""Converts error replies and connection errors to `AttemptError`s."""

import re

from redis import AuthenticationError, ReadOnlyError, ResponseError

from lockframework.protocol.attempt_error import AttemptError
from lockframework.transport.server import Server
from lockframework.util.log import logger

# Redis returns the errors of both patterns before a script's first write. While a slot migrates,
# a script gets ASK or TRYAGAIN on either node, because one of its keys is always missing.
_TRANSIENT_ERROR_PATTERN = re.compile(r"NOSCRIPT|CROSSSLOT|MOVED|ASK|TRYAGAIN")
_RETRY_UNTIL_DEADLINE_PATTERN = re.compile(
    r"\b(READONLY|OOM|NOREPLICAS|MISCONF|LOADING|BUSY|MASTERDOWN|CLUSTERDOWN)\b"
)


def handle_error_reply(server: Server, reply: Exception) -> AttemptError:
    """Classify an error reply, and invalidate what it shows to be outdated about `server`."""
    message = str(reply)
    if message.startswith("NOSCRIPT"):
        server.cached_scripts.clear()
    elif message.startswith("CROSSSLOT"):
        server.enable_slot_tags()
    else:
        server.state.invalidate_cached_state()
    if "READONLY" in message:  # The address may already lead to the new primary.
        server.disconnect_all()
    if advice := _find_advice(server, message):
        return AttemptError(ResponseError(f"{message}; {advice}"), is_fatal=True)
    is_transient = bool(_TRANSIENT_ERROR_PATTERN.match(message))
    is_unknown = not (is_transient or _RETRY_UNTIL_DEADLINE_PATTERN.search(message))
    return AttemptError(
        ResponseError(message),
        may_have_executed=is_unknown,
        is_transient=is_transient,
        is_fatal=is_unknown,
    )


def handle_connection_error(
    server: Server, error: BaseException, *, was_sent: bool
) -> AttemptError:
    """Classify a failure to connect or to get a reply, and invalidate the state of `server`."""
    server.state.invalidate_cached_state()
    message = str(error)
    logger.debug("A connection to %s failed; the next attempt reconnects: %r", server, message)
    if was_sent:
        # An idle connection may have been closed long ago, which says nothing about a new one.
        return AttemptError(error, is_transient=not isinstance(error, TimeoutError))
    if advice := _find_advice(server, message):
        cause = ResponseError(f"{message}; {advice}")
        return AttemptError(cause, may_have_executed=False, is_fatal=True)
    is_transient = bool(_TRANSIENT_ERROR_PATTERN.match(message))
    is_rejected = isinstance(error, AuthenticationError | ResponseError)
    can_recover = is_transient or isinstance(error, ReadOnlyError)
    is_fatal = is_rejected and not (can_recover or _RETRY_UNTIL_DEADLINE_PATTERN.search(message))
    return AttemptError(
        error, may_have_executed=False, is_transient=is_transient, is_fatal=is_fatal
    )


def _find_advice(server: Server, message: str) -> str | None:
    """Return the fix for an error which shows that the settings do not suit the server."""
    if message.startswith("MOVED") and not server.state.topology.has_discovery:
        return f"{server} is a Cluster node: list it in redis.cluster.nodes instead of redis.host"
    if re.search(r"(?i)(unknown|unsupported) command.*hello|NOPROTO", message):
        return f"{server} does not support RESP3: set redis.protocol to 2"
    if re.search(r"(?i)^(ERR )?(unknown|unsupported) command\W+eval", message):
        return f"{server} does not run Lua scripts: use another server, or the timestamp lock"
    return None
