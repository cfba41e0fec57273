"""Opens a single-server client for each primary.

The primaries are discovered as the lock engine discovers them, so no further ACL permission is
required.
"""

from collections.abc import Iterator
from concurrent import futures
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple, cast

from redis import CredentialProvider, Redis

from lockframework.clients.sync_client import create_client
from lockframework.config import Address, RedisSettings
from lockframework.discovery.factory import create_discovery
from lockframework.discovery.sentinel import SentinelSnapshot


class PrimaryClients(NamedTuple):
    """A client for each primary, and the number of Cluster slots that have no primary."""

    clients_by_address: dict[str, Redis]
    unassigned_slot_count: int


@contextmanager
def open_primary_clients(
    redis_settings: RedisSettings, credentials: CredentialProvider | None = None
) -> Iterator[PrimaryClients]:
    """Discover the primaries, and keep their clients open for the duration of the `with` block."""
    addresses, unassigned_slot_count = [Address(redis_settings.host, redis_settings.port)], 0
    if discovery := create_discovery(redis_settings, credentials):
        with closing(discovery):
            snapshot = discovery.discover_topology()
            if isinstance(snapshot, SentinelSnapshot):
                # A query that is still running could open its connection after the close.
                futures.wait(snapshot.configured_queries)
        addresses, unassigned_slot_count = (
            sorted(snapshot.primaries),
            snapshot.slot_owners.count(None),
        )
    with ExitStack() as exit_stack:
        clients_by_address = {}
        for address in addresses:
            overrides = {"sentinel": None, "cluster": None} | address._asdict()
            client = cast(
                Redis, create_client(redis_settings.model_copy(update=overrides), credentials)
            )
            address_text = redis_settings.unix_socket or str(address)
            clients_by_address[address_text] = exit_stack.enter_context(client)
        yield PrimaryClients(clients_by_address, unassigned_slot_count)
