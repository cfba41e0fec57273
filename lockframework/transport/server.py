"""What all connections to one server share, and how they are replaced together."""

import math
import threading
from concurrent.futures import Future
from typing import Any
from weakref import WeakSet

from redis import BusyLoadingError, ReadOnlyError

from lockframework.durability.continuity import ServerReading
from lockframework.durability.server_state import ServerState
from lockframework.protocol.epoch import Epoch
from lockframework.protocol.keys import KeyLayout
from lockframework.protocol.scripts import Script
from lockframework.protocol.slots import get_slot_tag
from lockframework.state.registry import LockRegistry
from lockframework.transport.connector import Connector
from lockframework.transport.resp_socket import RespSocket
from lockframework.transport.server_check import CheckFailedError, PeriodicCheck, run_handshake
from lockframework.util.background import run_in_background
from lockframework.util.clock import get_time
from lockframework.util.log import logger


class Server:
    """One Redis address. All of its open sockets belong to the same epoch.

    Attributes:
        state: The facts that decide whether its replies are accepted.
        cached_scripts: The scripts that it is assumed to have cached, so that EVALSHA can run them.
        disconnect_count: The number of calls of `disconnect_all`.
        polling_until: Until this time waiters poll, because a subscription has failed its test.
    """

    def __init__(self, state: ServerState, connector: Connector, registry: LockRegistry) -> None:
        self.address = state.address
        self.state = state
        self.context = registry.context
        self.cached_scripts: set[Script] = set()
        self.disconnect_count = 0
        self.polling_until = -math.inf
        self._connector = connector
        self._registry = registry
        self._sockets: WeakSet[RespSocket] = WeakSet()
        self._epoch_key = b""
        self._run_id = ""
        self._confirmation_requested_at = get_time()
        self._lock = threading.RLock()  # It makes a change of epoch atomic.

    def __str__(self) -> str:
        return str(self.state)

    def connect_in_background(self) -> Future[RespSocket]:
        """Open and verify a socket on a new thread, since DNS and credentials have no timeout."""
        return run_in_background("connect", self._connect)

    def disconnect_all(self) -> None:
        """Make every connection fail and reconnect, even one that is blocked in a request."""
        with self._lock:
            self.disconnect_count += 1
            for socket in list(self._sockets):
                socket.abort()
            self._sockets.clear()

    def enable_slot_tags(self) -> None:
        """Use the key layout of a Cluster, because this address has proved to be sharded."""
        with self._lock:
            get_slot_tag(0)  # This builds the tag table once, instead of in each racing thread.
            self.context.key_layout = KeyLayout(self.state.settings.prefix, is_cluster=True)

    def create_check(self) -> PeriodicCheck:
        """Return a check for an open connection."""
        with self._lock:
            return PeriodicCheck(self._epoch_key, self.state.epochs, self._run_id)

    def apply_check(self, check: PeriodicCheck, replies: list[Any]) -> bool:
        """Apply the replies to `check`. Return False if the server could not answer it yet.

        Raises:
            ConnectionResetError: The epoch has ended, so no reply of the connection is valid.
        """
        try:
            reading = check.decode_replies(replies)
        except (ReadOnlyError, BusyLoadingError):
            self._end_epoch(check)
            raise
        except CheckFailedError as error:
            if str(error).startswith(("MOVED", "ASK")):  # A handshake selects another epoch key.
                self._end_epoch(check)
            self.state.invalidate_cached_state()
            return False
        with self._lock:
            epoch, tracker = reading.epoch, self.state.epochs
            if epoch and epoch.id == check.epoch_id and not tracker.find_break(reading):
                tracker.is_marker_sent |= check.is_loading_recovered_marker
                self._apply_reading(reading, epoch)
                return True
        self._end_epoch(check)
        raise ConnectionResetError(f"{self} was flushed, restarted or replaced")

    def request_confirmation(self, min_interval: float) -> None:
        """Find out whether this is still the primary, unless that began within `min_interval`.

        A plain host has no discovery, so a new connection shows where its address leads now.
        """
        now = get_time()
        if now >= self._confirmation_requested_at + min_interval:
            self._confirmation_requested_at = now
            if self.state.topology.has_discovery:
                self.state.topology.request_refresh()
            else:
                run_in_background("connect", lambda: self._connect().close())

    def _connect(self) -> RespSocket:
        tracker = self.state.epochs
        epoch_before, socket = tracker.epoch, self._connector.open_socket(self.address)
        try:
            epoch_key, reading, epoch = self._run_handshake(socket)
            with self._lock:
                # Otherwise a slow handshake with a replaced server would undo a newer one.
                if tracker.epoch and tracker.epoch.id not in (epoch.id, _get_id(epoch_before)):
                    raise ConnectionResetError(f"{self} changed while a connection was opened")
                self._epoch_key, self._run_id = epoch_key, reading.run_id
                self.state.connected_at = max(self.state.connected_at, reading.sent_at)
                self._apply_reading(reading, epoch)
                self._sockets.add(socket)
        except BaseException:
            socket.close()
            raise
        return socket

    def _run_handshake(self, socket: RespSocket) -> tuple[bytes, ServerReading, Epoch]:
        """Use the first epoch key whose slot is not migrating to another Cluster node."""
        timeout = self.context.request_timeout
        for slot in self.state.topology.iterate_epoch_slots(self.address):
            epoch_key = self.context.key_layout.get_epoch_key(slot)
            try:
                return epoch_key, *run_handshake(socket, epoch_key, self.state.epochs, timeout)
            except CheckFailedError as error:
                if not str(error).startswith("ASK"):
                    raise
        raise ConnectionResetError(f"{self} has no slot, or all of its slots are migrating")

    def _apply_reading(self, reading: ServerReading, epoch: Epoch) -> None:
        tracker = self.state.epochs
        is_new_epoch = _get_id(tracker.epoch) not in (None, epoch.id)
        has_clock_jumped = tracker.has_clock_jumped(reading)
        if is_new_epoch:
            self.disconnect_all()
            self.cached_scripts.clear()
        self.state.apply_reading(reading, epoch)
        if is_new_epoch or has_clock_jumped:
            self._registry.schedule_all_renewals()
            cause = f"a new epoch ({epoch.cause.value})" if is_new_epoch else "a clock jump"
            logger.debug("%s had %s, so all leases are verified", self, cause)

    def _end_epoch(self, check: PeriodicCheck) -> None:
        """Disconnect, and start the handshake that finds out what has happened."""
        with self._lock:
            if _get_id(self.state.epochs.epoch) == check.epoch_id:
                self.disconnect_all()
                self.request_confirmation(min_interval=0)


def _get_id(epoch: Epoch | None) -> str | None:
    return epoch.id if epoch else None
