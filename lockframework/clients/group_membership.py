"""The logic that the synchronous and the asyncio pooled connections share. It does no I/O."""

from typing import Any

from redis.auth.token import TokenInterface

from lockframework.clients.connection_group import ConnectionGroup
from lockframework.clients.demotion import is_demotion_sign

# The reply to this command wakes the reader of a subscribed connection, which then reconnects.
# Only the reader can do that without losing the messages that have already arrived.
RESUBSCRIBE_COMMAND = "PING", b"lockframework:resubscribe"
_RESUBSCRIBE_REPLIES = RESUBSCRIBE_COMMAND[1], [b"pong", RESUBSCRIBE_COMMAND[1]]  # RESP3, RESP2.


class PooledConnectionState:
    """The membership of one connection in its `ConnectionGroup`.

    Attributes:
        group: The connection's group.
        generation: The group's generation when the connection was opened. It is None until the
            handshake has ended.
    """

    def __init__(self, group: ConnectionGroup, has_fixed_address: bool) -> None:
        self.group = group
        self.generation: int | None = None
        # Sentinel and Cluster clients find a new primary through discovery instead.
        self._has_fixed_address = has_fixed_address

    def is_outdated(self) -> bool:
        """Return whether the connection was opened before the latest sign of a demotion."""
        return self.generation is not None and self.generation != self.group.generation

    def record_error(self, error: BaseException) -> None:
        """Make every connection of the group reconnect if `error` suggests a demotion."""
        if self._has_fixed_address and is_demotion_sign(error):
            self.group.report_demotion(self.generation)


def build_reauthentication_command(connection: Any, token: TokenInterface) -> tuple[Any, ...]:
    """Return the command that makes a subscribed `connection` use the new credentials."""
    if connection.get_protocol() == 2:  # RESP2 does not allow AUTH during a subscription.
        return RESUBSCRIBE_COMMAND
    return "AUTH", token.try_get("oid"), token.get_value()


def is_resubscribe_reply(reply: object) -> bool:
    """Return whether a subscribed connection has read the reply to RESUBSCRIBE_COMMAND."""
    return reply in _RESUBSCRIBE_REPLIES


def is_auth_reply(reply: object) -> bool:
    """Return whether a subscribed connection has read the reply to AUTH."""
    return reply == b"OK"
