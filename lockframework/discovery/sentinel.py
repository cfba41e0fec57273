"""Queries the sentinels for the primary, and for any failover that is about to replace it."""

import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass
from typing import Any, NamedTuple

from redis import AuthenticationError, Sentinel
from redis.sentinel import MasterNotFoundError

from lockframework.config import Address
from lockframework.discovery.snapshot import ExpectedReplicas, TopologySnapshot
from lockframework.util import timing
from lockframework.util.background import run_in_background
from lockframework.util.log import logger

InstanceReport = dict[str, Any]  # A sentinel's fields for a primary, a replica or a peer.


class SentinelReply(NamedTuple):
    """What one sentinel reports about the other sentinels (its peers) and about the primary."""

    peers: list[InstanceReport]
    primary: InstanceReport


class SentinelGroup:
    """The configured sentinels of one primary, and the queries that can be sent to any sentinel."""

    def __init__(self, master: str, addresses: Sequence[Address], options: dict[str, Any]) -> None:
        self.master = master
        # A duplicate address would be counted as a peer that the first sentinel does not know.
        self.addresses = list(dict.fromkeys(addresses))
        self.options = options

    def query_client(self, client: Any) -> SentinelReply:
        """Query the sentinel that `client` connects to, in one round trip."""
        pipeline = client.pipeline(transaction=False)
        replies = pipeline.sentinel_sentinels(self.master).sentinel_master(self.master).execute()
        return SentinelReply(*replies)

    def query_address(self, address: Address) -> SentinelReply:
        """Query an unlisted sentinel over a temporary connection."""
        (client,) = Sentinel([address], sentinel_kwargs=self.options).sentinels
        with client:
            return self.query_client(client)


@dataclass(frozen=True)
class SentinelSnapshot(TopologySnapshot):
    """The primary that the first responsive sentinel names, and the evidence to confirm it.

    Attributes:
        first_reply: The reply of that first sentinel.
        replicas: Its reports on the replicas.
        configured_queries: The running queries to the other configured sentinels.
    """

    group: SentinelGroup
    first_reply: SentinelReply
    replicas: list[InstanceReport]
    configured_queries: list[Future[SentinelReply]]

    def confirm_primaries(self) -> bool:
        """Block until the other sentinels reply. Return whether none is replacing the primary."""
        peers, primary = self.first_reply
        if _get_address(primary) not in self.primaries or not _has_recent_ping_reply(primary):
            return False
        # A sentinel in a minority can miss a failover, unless it reaches every promotable replica.
        has_majority = 2 * (1 + len(_find_reachable_peers(peers))) > 1 + len(peers)
        if not has_majority and not all(map(_has_recent_ping_reply, self.replicas)):
            return False
        reports = primary, *self._collect_primary_reports()
        return not any(_is_failover_reported(report, primary) for report in reports)

    def _collect_primary_reports(self) -> Iterator[InstanceReport]:
        """Yield the other sentinels' reports. At first, only one sentinel knows of a failover.

        The configured addresses are used first, because the addresses that sentinels announce may
        be unreachable from this client.
        """
        peers = self.first_reply.peers
        pending_peers = _find_reachable_peers(peers)  # A dead sentinel is not waited for.
        # A sentinel that has just started, or was just reset, does not know all of its peers.
        has_unknown_peers = len(peers) < len(self.configured_queries)
        replies = _iterate_replies(self.configured_queries)
        while (pending_peers or has_unknown_peers) and (reply := next(replies, None)):
            pending_peers.pop(_infer_run_id(reply, peers), None)
            reachable_peers = _find_reachable_peers(reply.peers)
            if len(reachable_peers) > len(_find_reachable_peers(peers)):
                pending_peers |= reachable_peers  # It reaches some that the first does not.
            yield reply.primary
        unlisted_queries = [
            run_in_background("discovery", self.group.query_address, address)
            for address in set(pending_peers.values()).difference(self.group.addresses)
        ]
        yield from (reply.primary for reply in _iterate_replies(unlisted_queries))


class SentinelDiscovery:
    """The `Discovery` of a Sentinel deployment."""

    def __init__(self, group: SentinelGroup) -> None:
        self._group = group
        self._sentinel = Sentinel(group.addresses, sentinel_kwargs=group.options)

    def discover_topology(self) -> SentinelSnapshot:
        """Get the primary from the first responsive sentinel, and start querying the others."""
        start_time = time.monotonic()
        primary = self._find_primary()
        search_duration = time.monotonic() - start_time
        clients: list[Any] = self._sentinel.sentinels
        first_client, *other_clients = clients  # redis-py moves the one that replied to the front.
        configured_queries = [
            run_in_background("discovery", self._group.query_client, client)
            for client in other_clients
        ]
        replicas = first_client.sentinel_slaves(self._group.master)
        expected_replicas = ExpectedReplicas(connected_count=sum(map(_is_healthy, replicas)))
        return SentinelSnapshot(
            slot_owners=[primary],
            primaries={primary: expected_replicas},
            search_duration=search_duration,
            group=self._group,
            first_reply=self._group.query_client(first_client),
            replicas=replicas,
            configured_queries=configured_queries,
        )

    def close(self) -> None:
        """Close the connections to the sentinels."""
        for client in self._sentinel.sentinels:
            client.close()

    def _find_primary(self) -> Address:
        try:
            return Address(*self._sentinel.discover_master(self._group.master))
        except MasterNotFoundError as error:
            # redis-py includes the causes only as text, each after the long repr of a client.
            causes = re.sub(r"<redis\.client.*?> - ", "", str(error).partition(" : ")[2])
            is_denied = re.search("AuthenticationError|NoPermissionError", causes)
            error_type = AuthenticationError if is_denied else MasterNotFoundError
            message = f"no sentinel names a primary for {self._group.master!r}"
            raise error_type(f"{message}: {causes}" if causes else message) from None


def _iterate_replies(queries: list[Future[SentinelReply]]) -> Iterator[SentinelReply]:
    for query in as_completed(queries):
        if error := query.exception():
            logger.debug("A sentinel query failed: %r", str(error))
        else:
            yield query.result()


def _find_reachable_peers(peers: list[InstanceReport]) -> dict[str, Address]:
    return {peer["runid"]: _get_address(peer) for peer in peers if _has_recent_ping_reply(peer)}


def _infer_run_id(reply: SentinelReply, candidates: list[InstanceReport]) -> str:
    """Return the run id of the sentinel that sent `reply`, or "" if it is ambiguous.

    A sentinel lists every sentinel but itself. Its configured address may be an alias, and
    SENTINEL MYID would need another ACL permission.
    """
    run_ids = {peer["runid"] for peer in candidates} - {peer["runid"] for peer in reply.peers}
    return run_ids.pop() if len(run_ids) == 1 else ""


def _has_recent_ping_reply(instance: InstanceReport) -> bool:
    return int(instance["last-ok-ping-reply"]) < timing.MAX_PING_REPLY_AGE * 1000


def _is_healthy(replica: InstanceReport) -> bool:
    is_linked = replica.get("master-link-status") == "ok"
    return is_linked and not (replica["is_sdown"] or replica["is_disconnected"])


def _get_address(instance: InstanceReport) -> Address:
    return Address(instance["ip"], instance["port"])


def _is_failover_reported(report: InstanceReport, primary: InstanceReport) -> bool:
    """Return whether `report` shows a running failover of `primary`, or names a later primary."""
    if _get_address(report) == _get_address(primary):
        return "failover_in_progress" in report["flags"]
    return bool(report["config-epoch"] > primary["config-epoch"])
