"""Routes each key to its server, and reacts when keys move."""

from weakref import WeakValueDictionary

from redis import AuthenticationError, CredentialProvider
from redis.exceptions import NoPermissionError

from lockframework.config import Address, Settings
from lockframework.discovery.topology import Topology
from lockframework.durability.server_state import ServerState
from lockframework.protocol.attempt_error import AttemptError
from lockframework.state.registry import LockRegistry
from lockframework.transport.connector import Connector
from lockframework.transport.server import Server
from lockframework.transport.subscriptions import SubscriptionTable


class ServerRouter:
    """Owns the `Server` of each address. All threads and event loops share it."""

    def __init__(
        self, settings: Settings, credentials: CredentialProvider | None, registry: LockRegistry
    ) -> None:
        self.connector = Connector(settings.redis, credentials)
        self.topology = Topology(settings.redis, credentials, listener=self)
        self._settings = settings
        self._registry = registry
        self._servers: dict[Address, Server] = {}
        self._subscription_tables = WeakValueDictionary[bytes, SubscriptionTable]()
        # Only a single server is known before the first discovery, and it never changes.
        addresses = list(self.topology.snapshot.primaries)
        self._single_server = self._get_server(addresses[0]) if addresses else None

    def get_server_for_key(self, key: bytes) -> Server:
        """Return the primary of `key`, or start a discovery and raise AttemptError."""
        if self._single_server:
            return self._single_server
        if address := self.topology.get_address_for_key(key):
            return self._get_server(address)
        discovery_error = self.topology.discovery_error
        self.topology.request_refresh()
        raise _create_routing_error(discovery_error)

    def list_used_primaries(self) -> list[Server]:
        """Return the current primaries that a request has been routed to."""
        addresses = self.topology.snapshot.primaries
        return [server for address in addresses if (server := self._servers.get(address))]

    def disconnect_all(self) -> None:
        """Make every connection to every server reconnect."""
        for server in self._servers.copy().values():
            server.disconnect_all()

    def create_subscription_table(self) -> SubscriptionTable:
        """Return a table for a new transport. It is cleared whenever keys move."""
        table = SubscriptionTable()
        return self._subscription_tables.setdefault(table.transport_id, table)

    def handle_topology_change(self) -> None:
        """After a failover or slot migration, verify every lease and requeue every waiter."""
        for address, server in self._servers.copy().items():
            if address not in self.topology.snapshot.primaries:
                server.disconnect_all()  # A request to the old primary may be hung.
        for table in list(self._subscription_tables.values()):
            table.clear()
        self._registry.schedule_all_renewals()
        for acquisition in self._registry.list_acquisitions():
            acquisition.signal.notify_waiter()

    def _get_server(self, address: Address) -> Server:
        if server := self._servers.get(address):
            return server
        state = ServerState(address, self._settings, self._registry, self.topology)
        return self._servers.setdefault(address, Server(state, self.connector, self._registry))


def _create_routing_error(discovery_error: BaseException | None) -> AttemptError:
    if not discovery_error:
        reason = "no primary is known for its key"
        return AttemptError(reason, may_have_executed=False, is_transient=True)
    causes = discovery_error, discovery_error.__cause__
    is_denied = any(isinstance(cause, AuthenticationError | NoPermissionError) for cause in causes)
    return AttemptError(discovery_error, may_have_executed=False, is_fatal=is_denied)
