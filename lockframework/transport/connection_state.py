"""The states of a `SyncConnection` or `AsyncConnection`."""

from enum import Enum, auto


class ConnectionState(Enum):
    """A connection goes through the first three states in order. An error returns to the first."""

    DISCONNECTED = auto()
    CONNECTING = auto()  # This includes the handshake, which verifies the server's epoch.
    READY = auto()
    STALE = auto()  # Another connection of the pool failed, so this one reconnects before use.


# On Python 3.11, reading an enum member costs as much as three function calls.
READY = ConnectionState.READY
