"""Reads INFO and the epoch record: on each new connection, and periodically on open ones."""

import hashlib
from typing import Any

from redis import BusyLoadingError, ReadOnlyError, ResponseError

from lockframework.durability.continuity import ServerReading, select_marker
from lockframework.durability.epoch_tracker import EpochTracker
from lockframework.durability.server_info import ServerInfo, parse_server_info
from lockframework.protocol.epoch import (
    Epoch,
    decode_epoch,
    encode_epoch,
    get_epoch_marker,
    get_recovered_marker,
)
from lockframework.protocol.scripts import EPOCH_SCRIPT
from lockframework.transport.resp_socket import RespSocket, pack_command
from lockframework.util.clock import get_time

INFO_COMMAND = pack_command((b"INFO",))
_MAX_UPDATE_ATTEMPTS = 10


class CheckFailedError(ResponseError):
    """The server answered a command of a check with an error."""


def run_handshake(
    socket: RespSocket, epoch_key: bytes, tracker: EpochTracker, timeout: float
) -> tuple[ServerReading, Epoch]:
    """Read the state of the server behind a new `socket`, and bring its epoch record up to date."""
    sent_at = get_time()
    data = INFO_COMMAND + _pack_epoch_command(epoch_key)
    try:
        info_reply, epoch_reply = socket.send_and_receive(data, 2, timeout)
    except ConnectionResetError as error:
        raise ConnectionResetError("Redis closed the connection in the handshake") from error
    info = _decode_info(info_reply)
    planned_epoch = None
    for _ in range(_MAX_UPDATE_ATTEMPTS):
        record, reading = _decode_reading(info, epoch_reply, sent_at)
        if planned_epoch and reading.epoch == planned_epoch:
            return reading, planned_epoch
        if marker := select_marker(reading.epoch, reading.run_id):
            (reply,) = socket.send_and_receive(_pack_marker_lookup(marker, epoch_key), 1, timeout)
            reading = reading._replace(has_marker=_decode_marker_lookup(reply))
        if (planned_epoch := tracker.plan_record(reading)) == reading.epoch:
            return reading, planned_epoch
        # The record is replaced only if no other client has changed it in the meantime.
        data = _pack_marker_load(get_epoch_marker(planned_epoch.id), epoch_key)
        data += _pack_epoch_command(epoch_key, record, encode_epoch(planned_epoch))
        sent_at = get_time()
        _, epoch_reply = socket.send_and_receive(data, 2, timeout)
    raise ConnectionResetError("other clients keep replacing the server's epoch record")


class PeriodicCheck:
    """The commands of a check on an open connection, which fit into the pipeline of other requests.

    It adds this client's evidence to the record, but leaves the start of an epoch to a handshake.
    """

    def __init__(self, epoch_key: bytes, tracker: EpochTracker, run_id: str) -> None:
        epoch = tracker.epoch
        assert epoch  # The connection has made a handshake.
        self.epoch_id = epoch.id
        self._sent_at = get_time()
        updated_epoch = tracker.plan_update(epoch)
        update = (encode_epoch(epoch), encode_epoch(updated_epoch)) * (updated_epoch != epoch)
        self.commands = [INFO_COMMAND, _pack_epoch_command(epoch_key, *update)]
        self._marker = select_marker(epoch, run_id)
        if self._marker:
            self.commands.append(_pack_marker_lookup(self._marker, epoch_key))
        # From now on, a missing record on this server process is a flush, and needs no recovery.
        is_recovered = self._sent_at >= tracker.recovery_ends_at
        self.is_loading_recovered_marker = is_recovered and not tracker.is_marker_sent
        if self.is_loading_recovered_marker:
            for marked_run_id in {run_id, ""}:
                marker = get_recovered_marker(marked_run_id)
                self.commands.append(_pack_marker_load(marker, epoch_key))

    def decode_replies(self, replies: list[Any]) -> ServerReading:
        """Return the reading. Raise a redis-py error if the server could not provide one."""
        _, reading = _decode_reading(_decode_info(replies[0]), replies[1], self._sent_at)
        return reading._replace(has_marker=bool(self._marker) and _decode_marker_lookup(replies[2]))


def _pack_epoch_command(epoch_key: bytes, *update: bytes) -> bytes:
    return pack_command((*EPOCH_SCRIPT.eval_command, epoch_key, *update))


# A marker command has the epoch key, so that a proxy routes it to the server of that key.
def _pack_marker_load(marker: bytes, epoch_key: bytes) -> bytes:
    return pack_command((b"EVAL", marker, 1, epoch_key))


def _pack_marker_lookup(marker: bytes, epoch_key: bytes) -> bytes:
    sha = hashlib.sha1(marker, usedforsecurity=False).hexdigest().encode()
    return pack_command((b"EVALSHA", sha, 1, epoch_key))


def _decode_marker_lookup(reply: object) -> bool:
    if isinstance(reply, Exception) and not str(reply).startswith("NOSCRIPT"):
        raise CheckFailedError(str(reply))
    return isinstance(reply, bytes)


def _decode_info(reply: bytes | Exception) -> ServerInfo | None:
    """Return None if INFO is denied. Raise if the server must not be used now."""
    if not isinstance(reply, bytes):
        if str(reply).startswith(("BUSY", "LOADING")):
            raise CheckFailedError(str(reply))
        return None
    info = parse_server_info(reply)
    if info.is_replica:
        raise ReadOnlyError("the server is a replica")
    if info.is_loading:  # Redis reports AOF as disabled until it has loaded the file.
        raise BusyLoadingError("the server is loading its data")
    return info


def _decode_reading(
    info: ServerInfo | None, epoch_reply: Any, sent_at: float
) -> tuple[bytes, ServerReading]:
    """Return the raw record, and a reading with no marker."""
    if not isinstance(epoch_reply, list):
        raise CheckFailedError(str(epoch_reply))
    seconds, microseconds, record, interpreter_id = epoch_reply
    server_time_us = int(seconds) * 1_000_000 + int(microseconds)
    epoch = decode_epoch(record)
    return record, ServerReading(
        info, epoch, False, interpreter_id.decode(), server_time_us, sent_at
    )
