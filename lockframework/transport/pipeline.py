"""Encodes the requests that share one write to a server, and decodes their replies."""

import math
from collections.abc import Sequence
from typing import Any

from hiredis import ReplyError

from lockframework.durability.validation import (
    apply_wait_reply,
    find_acquire_error,
    find_reply_error,
)
from lockframework.protocol.attempt_error import AttemptError
from lockframework.protocol.requests import ReplyT, ScriptRequest
from lockframework.transport.failures import handle_error_reply
from lockframework.transport.resp_socket import pack_command
from lockframework.transport.server import Server
from lockframework.transport.server_check import PeriodicCheck
from lockframework.util import timing
from lockframework.util.clock import get_time

# Redis 6 accepts only one section per command.
REPLICATION_INFO_COMMANDS = [pack_command((b"INFO", name)) for name in (b"replication", b"stats")]


class Pipeline:
    """The requests, then one WAIT if any needs replica acknowledgements, then a check or INFO.

    The check comes last, so that it shows every break or replica change up to the time of the
    writes. A pipeline without requests is only a check. An acquire request that the acceptance rule
    already rejects is not sent.

    Attributes:
        data: The bytes to send.
        reply_count: The number of replies that `process_replies` needs. It can be 0.
        requested_ack_count: The replica count in the WAIT command, or 0 if there is no WAIT.
    """

    __slots__ = (
        "_check",
        "_errors_by_index",
        "_needs_validation",
        "_requests",
        "_server",
        "data",
        "reply_count",
        "requested_ack_count",
    )

    def __init__(
        self, server: Server, requests: Sequence[ScriptRequest[Any]], timeout: float
    ) -> None:
        state = server.state
        self._server = server
        self._requests = requests
        self._errors_by_index: dict[int, AttemptError] = {}
        self._check: PeriodicCheck | None = None
        self.requested_ack_count = 0
        if not requests or (get_time() >= state.next_check_at and _has_lease_writes(requests)):
            self._check = server.create_check()
        self._needs_validation = bool(self._check) or not self._can_skip_validation()
        if self._needs_validation:
            commands = self._encode_with_replica_checks(timeout)
        else:
            commands = [encode_request(server, request) for request in requests]
        if self._check:
            commands += self._check.commands
        self.data = b"".join(commands)
        self.reply_count = len(commands)

    def process_replies(self, raw_replies: list[Any]) -> list[Any]:
        """Return, for each request, its decoded and accepted reply or an AttemptError.

        If the check shows that the connection cannot be used, raise one of SOCKET_ERRORS.
        """
        server, requests = self._server, self._requests
        if not self._needs_validation and self._can_skip_validation():
            return [
                decode_reply(server, request, raw_replies[index])
                for index, request in enumerate(requests)
            ]
        script_count = len(requests) - len(self._errors_by_index)
        script_replies, other_replies = iter(raw_replies[:script_count]), raw_replies[script_count:]
        wait_reply = other_replies.pop(0) if self.requested_ack_count else 0
        is_checked = self._apply_check_replies(other_replies)
        write_error = apply_wait_reply(server.state, self.requested_ack_count, wait_reply)
        if write_error and server.state.is_address_unconfirmed():
            server.request_confirmation(timing.MIN_ATTEMPT_TIMEOUT)
        results = []
        for index, request in enumerate(requests):
            result = self._errors_by_index.get(index)
            result = result or decode_reply(server, request, next(script_replies))
            if type(result) is AttemptError:
                results.append(result)
            elif request.needs_replica_acks and not is_checked:
                results.append(
                    AttemptError(f"{server} refused INFO temporarily", is_transient=True)
                )
            else:
                results.append(
                    find_reply_error(server.state, request, result, write_error) or result
                )
        return results

    def _can_skip_validation(self) -> bool:
        state = self._server.state
        data_lost_at = state.epochs.data_lost_at
        return state.can_skip_validation and (
            data_lost_at == -math.inf
            or all(
                request.sent_at > data_lost_at + request.max_expected_ttl
                for request in self._requests
            )
        )

    def _encode_with_replica_checks(self, timeout: float) -> list[bytes]:
        state, sent_requests = self._server.state, []
        for index, request in enumerate(self._requests):
            if error := find_acquire_error(state, request):
                self._errors_by_index[index] = error
            else:
                sent_requests.append(request)
        commands = [encode_request(self._server, request) for request in sent_requests]
        if _has_lease_writes(sent_requests):
            if ack_count := state.get_required_ack_count():
                # A third of the timeout leaves time for a retry. WAIT treats 0 ms as no timeout.
                wait_timeout = min(timing.MAX_REPLICA_WAIT_TIMEOUT, max(timeout, 0) / 3)
                commands.append(pack_command((b"WAIT", ack_count, int(wait_timeout * 1000) + 1)))
                self.requested_ack_count = ack_count
            if not self._check and state.is_info_required_after_write():
                commands += REPLICATION_INFO_COMMANDS
        return commands

    def _apply_check_replies(self, replies: list[Any]) -> bool:
        """Apply the replies to the check or to INFO, if any. Return False if they were errors."""
        if self._check:
            return self._server.apply_check(self._check, replies)
        return not replies or self._server.state.update_from_replication_info(replies)


def encode_request(server: Server, request: ScriptRequest[Any]) -> bytes:
    """Return the EVALSHA command for `request`, or EVAL if `server` may not have the script."""
    script, keys = request.script, request.keys.script_keys
    arguments: tuple[bytes | int, ...] = request.arguments
    if request.needs_max_fence:
        arguments = (server.context.max_fence, *arguments)
    if server.state.is_guarded and script.guarded_variant:
        script, keys = script.guarded_variant, keys + request.keys.get_guard_keys()
    if script in server.cached_scripts:
        return pack_command(script.evalsha_command + keys + arguments)
    server.cached_scripts.add(script)
    return pack_command(script.eval_command + keys + arguments)


def decode_reply(
    server: Server, request: ScriptRequest[ReplyT], raw_reply: Any
) -> ReplyT | AttemptError:
    """Return the typed reply to `request`, or the AttemptError for an error or malformed reply."""
    if type(raw_reply) is ReplyError:
        return handle_error_reply(server, raw_reply)
    try:
        return request.decode_reply(raw_reply)
    except (TypeError, ValueError, LookupError):
        # Raising would fail the other requests of the pipeline. The reply may contain a token.
        return AttemptError(f"{server} sent a malformed reply to a script", is_fatal=True)


def _has_lease_writes(requests: Sequence[ScriptRequest[Any]]) -> bool:
    return any(request.needs_replica_acks for request in requests)
