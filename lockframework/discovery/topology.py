"""The latest known primaries, refreshed on a background thread. No method here blocks."""

import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Protocol

from redis import CredentialProvider
from redis.crc import key_slot

from lockframework.config import Address, RedisSettings
from lockframework.discovery.factory import create_discovery
from lockframework.discovery.snapshot import Discovery, ExpectedReplicas, TopologySnapshot
from lockframework.util import timing
from lockframework.util.background import run_in_background
from lockframework.util.clock import get_time
from lockframework.util.log import logger

_SLOT_STRIDE = 10_125  # It is odd, so its multiples reach all of the 2**14 slots.


class TopologyListener(Protocol):
    """The object to notify of a topology change. `transport/router.py` implements it."""

    def handle_topology_change(self) -> None:
        """React, on the discovery thread, to keys that may have moved to another server."""


class Topology:
    """Maps keys to primaries, and records when each primary was last confirmed.

    Attributes:
        snapshot: The latest successful discovery. It is empty until the first one.
        discovery_error: The error of the latest discovery, or None if it succeeded.
    """

    def __init__(
        self,
        settings: RedisSettings,
        credentials: CredentialProvider | None,
        listener: TopologyListener,
    ) -> None:
        self.has_sentinels = bool(settings.sentinel)
        self.discovery_error: BaseException | None = None
        self._listener = listener
        self._discovery = create_discovery(settings, credentials)
        self.has_discovery = bool(self._discovery)
        self._discovery_lock = threading.Lock()  # It is held while a discovery runs.
        # A single server has no discovery, and counts as permanently confirmed.
        addresses = [] if self._discovery else [Address(settings.host, settings.port)]
        primaries = dict.fromkeys(addresses, ExpectedReplicas())
        self.snapshot = TopologySnapshot(addresses, primaries, search_duration=0.0)
        self._confirmed_at_by_primary = dict.fromkeys(addresses, math.inf)

    def get_address_for_key(self, key: bytes) -> Address | None:
        """Return the primary of `key`, or None if no discovery has found one."""
        slot_owners = self.snapshot.slot_owners
        if len(slot_owners) == 1:
            return slot_owners[0]
        return slot_owners[key_slot(key)] if slot_owners else None

    def iterate_epoch_slots(self, address: Address) -> Iterable[int | None]:
        """Return the slots of `address` in an order common to all clients, or only None."""
        slot_owners = self.snapshot.slot_owners
        if len(slot_owners) <= 1:
            return [None]
        # Resharding moves slots in ascending order, which would move the lowest one every time.
        slots = (
            index * _SLOT_STRIDE % len(slot_owners) for index in range(1, len(slot_owners) + 1)
        )
        return (slot for slot in slots if slot_owners[slot] == address)

    def get_primary_confirmed_at(self, address: Address) -> float:
        """Return when `address` was last known to be a primary with no failover in progress."""
        return self._confirmed_at_by_primary.get(address, -math.inf)

    def request_refresh(self) -> None:
        """Start a discovery in the background, unless one is running."""
        if self._discovery and self._discovery_lock.acquire(blocking=False):
            future = run_in_background("discovery", self._run_discovery, self._discovery)
            future.add_done_callback(self._finish_discovery)

    def close(self) -> None:
        """Close the discovery's connections."""
        if self._discovery:
            self._discovery.close()

    def _run_discovery(self, discovery: Discovery) -> None:
        started_at, previous_owners = get_time(), self.snapshot.slot_owners
        try:
            snapshot = discovery.discover_topology()
            self.snapshot, self.discovery_error = snapshot, None
            if previous_owners and previous_owners != snapshot.slot_owners:
                self._listener.handle_topology_change()
                logger.debug(
                    "Discovery found new primaries: %s", list(map(str, snapshot.primaries))
                )
            if snapshot.confirm_primaries():  # `SentinelSnapshot` overrides this method.
                confirmed_at = started_at + snapshot.search_duration
                self._confirmed_at_by_primary = dict.fromkeys(snapshot.primaries, confirmed_at)
            else:
                logger.debug("Discovery could not rule out a failover or partition of the primary")
        except Exception as error:  # redis-py's Cluster errors have no common base class.
            self.discovery_error = error
            logger.debug("Discovery failed: %r", str(error))
        time.sleep(timing.DISCOVERY_INTERVAL)

    def _finish_discovery(self, future: Future[None]) -> None:
        # The future has an exception if its thread could not be started.
        self.discovery_error = future.exception() or self.discovery_error
        self._discovery_lock.release()
