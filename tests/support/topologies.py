"""Standalone, replicated, Sentinel and Cluster deployments behind one interface."""

import secrets
import time
from contextlib import ExitStack, suppress
from itertools import combinations

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from lockframework.embedded_server import HOST
from tests.support.server import Server, get_server_version
from tests.support.waiting import wait_until

CONVERGENCE_TIMEOUT = 60


class Topology:
    """A context manager that runs a Redis deployment. Subclasses implement `_start_servers`.

    Args:
        *extra_args: Command-line arguments of every data server.

    Attributes:
        servers: Every data server. Sentinels are not included.
    """

    def __init__(self, *extra_args):
        self.password = secrets.token_hex(16)
        self.servers = []
        self._extra_args = extra_args
        self._exit_stack = None

    def __enter__(self):
        with ExitStack() as self._exit_stack:
            self._start_servers()
            self._exit_stack = self._exit_stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._exit_stack.close()

    @property
    def redis(self):
        """The `RedisSettings` keywords that connect to this deployment."""
        return self.get_primary().redis

    def create_client(self, **options):
        """Return a new redis-py client with all permissions, which `__exit__` closes."""
        return self.get_primary().create_client(**options)

    def get_primary(self, key=None):
        """Return the `Server` that currently accepts writes to `key`."""
        return self.servers[0]

    def get_replicas(self, primary):
        """Return the running servers whose replication link to `primary` is up."""
        return [
            server for server in _filter_running(self.servers) if _is_replica_of(server, primary)
        ]

    def _add_server(self, *config, server_class=Server):
        server = server_class(*self._extra_args, password=self.password, config=config)
        self.servers.append(self._exit_stack.enter_context(server))
        return server

    def _add_primary_with_replicas(self, replica_count):
        primary = self._add_server()
        for _ in range(replica_count):
            self._add_server(f"replicaof {HOST} {primary.port}")
        _wait_for_replicas(primary, replica_count)
        return primary


class Standalone(Topology):
    """One `server`, which listens on `port`."""

    def _start_servers(self):
        self.server = self._add_server()
        self.port = self.server.port


class Replicated(Topology):
    """A `primary` and one `replica`, without automatic failover."""

    def _start_servers(self):
        self._add_primary_with_replicas(1)
        self.primary, self.replica = self.servers


class Sentinel(Topology):
    """A primary, two replicas, and three `sentinels`, which use `sentinel_password`.

    The sentinels consider a server down when it is unresponsive for `down_after` seconds.
    """

    MASTER = "main"

    def __init__(self, *extra_args, down_after=1.0):
        super().__init__(*extra_args)
        self.sentinel_password = secrets.token_hex(16)
        self.sentinels = []
        self._down_after = down_after

    @property
    def redis(self):
        nodes = [sentinel.address for sentinel in self.sentinels]
        return {
            "password": self.password,
            "sentinel": {"master": self.MASTER, "nodes": nodes, "password": self.sentinel_password},
        }

    def create_client(self, **options):
        sentinel_client = redis.Sentinel(
            [(HOST, sentinel.port) for sentinel in self.sentinels],
            sentinel_kwargs={"password": self.sentinel_password},
        )
        self._exit_stack.enter_context(sentinel_client)
        client = sentinel_client.master_for(self.MASTER, password=self.password, **options)
        return self._exit_stack.enter_context(client)

    def get_primary(self, key=None):
        # The sentinel that leads a failover reports the new epoch with the old address, so the
        # flags decide between reports of the same epoch.
        latest_report = max(
            self._get_primary_reports(),
            key=lambda report: (report["config-epoch"], report["flags"] == "master"),
        )
        return next(server for server in self.servers if server.port == latest_report["port"])

    def run_failover(self, key=None):
        """Wait until every running server and sentinel uses a new primary, and return that primary.

        A running primary is replaced with SENTINEL FAILOVER, and accepts writes until the sentinels
        demote it. If the primary is killed or paused, this method waits for the automatic failover.
        """
        if self.get_primary().is_running:
            self.force_failover()
        self.wait_until_converged()
        return self.get_primary()

    def force_failover(self):
        """Request a failover until the first running sentinel has replaced the primary."""
        old_primary = self.get_primary()

        def poll_failover():
            report = self._get_primary_reports()[0]
            if (report["port"], report["flags"]) == (old_primary.port, "master"):
                self.request_failover()
            return report["port"] != old_primary.port

        wait_until(poll_failover, CONVERGENCE_TIMEOUT)

    def request_failover(self):
        """Send SENTINEL FAILOVER to the first running sentinel, without waiting for the result."""
        with suppress(redis.ResponseError):  # No replica is eligible for promotion yet.
            _filter_running(self.sentinels)[0].admin.execute_command(
                "SENTINEL FAILOVER", self.MASTER
            )

    def exclude_from_promotion(self, replica):
        """Prevent the first running sentinel from promoting `replica`, until `replica` restarts."""
        replica.admin.config_set("replica-priority", 0)
        wait_until(
            lambda: any(
                int(report["slave-priority"]) == 0 for report in self.get_sentinel_replicas()
            ),
            CONVERGENCE_TIMEOUT,
        )

    def use_default_periods(self):
        """Make the sentinels of a deployment that never fails over use less CPU time."""
        for sentinel in self.sentinels:
            sentinel.set_periods("publish-period 2000 info-period 10000")

    def get_sentinel_replicas(self):
        """Return the SENTINEL REPLICAS reply of the first running sentinel."""
        return _filter_running(self.sentinels)[0].admin.sentinel_slaves(self.MASTER)

    def wait_until_converged(self):
        """Wait until all running servers and sentinels agree on a running primary."""

        def is_converged():
            primary = self.get_primary()
            return (
                primary.is_running
                and all(
                    report["port"] == primary.port and report["flags"] == "master"
                    for report in self._get_primary_reports()
                )
                and len(self.get_replicas(primary)) == len(_filter_running(self.servers)) - 1
            )

        wait_until(is_converged, CONVERGENCE_TIMEOUT)

    def _start_servers(self):
        primary = self._add_primary_with_replicas(2)
        self.sentinels = [self._add_sentinel(primary) for _ in range(3)]
        wait_until(
            lambda: all(
                report["num-other-sentinels"] == report["num-slaves"] == 2
                for report in self._get_primary_reports()
            ),
            CONVERGENCE_TIMEOUT,
        )

    def _add_sentinel(self, primary):
        config = [
            f"sentinel monitor {self.MASTER} {HOST} {primary.port} 2",
            f"sentinel auth-pass {self.MASTER} {self.password}",
            f"sentinel down-after-milliseconds {self.MASTER} {self._down_after * 1000:.0f}",
            f"sentinel failover-timeout {self.MASTER} 2000",
            f"sentinel parallel-syncs {self.MASTER} 2",
        ]
        sentinel = SentinelServer("--sentinel", password=self.sentinel_password, config=config)
        return self._exit_stack.enter_context(sentinel)

    def _get_primary_reports(self):
        """Return the SENTINEL MASTERS entry of each running sentinel."""
        return [
            sentinel.admin.sentinel_masters()[self.MASTER]
            for sentinel in _filter_running(self.sentinels)
        ]


class SentinelServer(Server):
    """A sentinel process with short timer periods, which make failovers faster."""

    def _mark_as_new(self):
        """Do nothing, because a sentinel has no scripts."""

    def _start_process(self):
        super()._start_process()
        # The other sentinels revert a promotion after four publish periods, which must exceed the
        # 1 s that the failover leader needs.
        self.set_periods("publish-period 400 info-period 500 tilt-period 1000")

    def set_periods(self, periods):
        # Before Redis 7, these periods are not configurable and last several seconds.
        if get_server_version() >= (7,):
            with self.create_client() as client:
                client.execute_command("SENTINEL", "DEBUG", *periods.split())


class Cluster(Topology):
    """Three primaries, each with one replica. `node_timeout` is in seconds. Requires Redis 7."""

    def __init__(self, *extra_args, node_timeout=1.0):
        super().__init__(*extra_args)
        self._node_timeout = node_timeout
        # For each current or recent primary, the time by which its last election has timed out.
        self._election_deadlines = {}

    @property
    def redis(self):
        nodes = [server.address for server in self.servers]
        return {"password": self.password, "cluster": {"nodes": nodes}}

    def create_client(self, **options):
        client = redis.RedisCluster(**_filter_running(self.servers)[0].redis | options)
        return self._exit_stack.enter_context(client)

    @property
    def primaries(self):
        return list(dict.fromkeys(owner for _, owner in self._get_slot_owners()))

    def get_primary(self, key):
        slot = _get_slot(key)
        return next(owner for slots, owner in self._get_slot_owners() if slot in slots)

    def run_failover(self, key):
        """Wait until every running node uses a new primary for `key`, and return that primary.

        A running primary is replaced with CLUSTER FAILOVER. If the primary is killed or paused,
        this method waits for the automatic failover.
        """
        old_primary = self.get_primary(key)
        next_request_at = 0

        def poll_failover():
            nonlocal next_request_at
            if old_primary.is_running and time.monotonic() > next_request_at:
                for replica in self.get_replicas(old_primary):
                    replica.run_cluster_command("FAILOVER")
                    # Redis aborts a manual failover after 5 s.
                    next_request_at = time.monotonic() + 5
            return self.get_primary(key) is not old_primary

        wait_until(poll_failover, CONVERGENCE_TIMEOUT)
        self.wait_until_converged()
        return self.get_primary(key)

    def migrate_slot(self, key, on_keys_moved=lambda: None):
        """Migrate the slot of `key` to another primary, and return that primary.

        `on_keys_moved` is called between the move of the keys and that of the slot. During that
        time, the source node replies with ASK redirections.
        """
        slot, source = _get_slot(key), self.get_primary(key)
        target, *other_primaries = [server for server in self.primaries if server is not source]
        target.run_cluster_command("SETSLOT", slot, "IMPORTING", source.id)
        source.run_cluster_command("SETSLOT", slot, "MIGRATING", target.id)
        while keys := source.run_cluster_command("GETKEYSINSLOT", slot, 1000):
            source.admin.migrate(HOST, target.port, keys, 0, 5000, auth=self.password)
        on_keys_moved()
        for server in target, source, *_filter_running(other_primaries):
            server.run_cluster_command("SETSLOT", slot, "NODE", target.id)
        self.wait_until_converged()
        return target

    def wait_until_converged(self):
        """Wait until all running nodes are healthy, and agree on slot owners and replicas."""
        election_timeout = 4 * max(self._node_timeout, 1)

        def is_converged():
            slot_owners, nodes = self._get_slot_owners(), _filter_running(self.servers)
            primaries = {owner for _, owner in slot_owners}
            replicas = [
                replica
                for primary in _filter_running(primaries)
                for replica in self.get_replicas(primary)
            ]
            for primary in primaries:
                self._election_deadlines.setdefault(primary, time.monotonic() + election_timeout)
            return (
                primaries.union(replicas) == set(nodes)
                # If a node starts an election too soon after its previous one, Redis 8 counts the
                # old votes again. The node then serves slots that no other node assigns to it.
                and all(
                    self._election_deadlines.get(replica, 0) < time.monotonic()
                    for replica in replicas
                )
                and all(self._get_slot_owners(node) == slot_owners for node in nodes)
                # A node votes only for a candidate that it knows as a replica.
                and all(node.has_known_replica(replica) for node in nodes for replica in replicas)
                and all(b"cluster_state:ok" in node.run_cluster_command("INFO") for node in nodes)
            )

        wait_until(is_converged, CONVERGENCE_TIMEOUT)
        self._election_deadlines = {
            primary: self._election_deadlines[primary] for primary in self.primaries
        }

    def _start_servers(self):
        nodes = [self._add_server(server_class=ClusterNode) for _ in range(6)]
        primaries, replicas = nodes[:3], nodes[3:]
        self._election_deadlines = dict.fromkeys(primaries, 0)
        for index, primary in enumerate(primaries):
            first_slot = REDIS_CLUSTER_HASH_SLOTS * index // 3
            last_slot = REDIS_CLUSTER_HASH_SLOTS * (index + 1) // 3 - 1
            primary.run_cluster_command("ADDSLOTSRANGE", first_slot, last_slot)
        for epoch, node in enumerate(nodes, 1):
            node.run_cluster_command("SET-CONFIG-EPOCH", epoch)
        for node, peer in combinations(nodes, 2):
            node.run_cluster_command("MEET", HOST, peer.port, peer.bus_port)
        for primary, replica in zip(primaries, replicas, strict=True):
            wait_until(
                lambda primary=primary, replica=replica: (
                    primary.id in replica.run_cluster_command("NODES")
                ),
                CONVERGENCE_TIMEOUT,
            )
            replica.run_cluster_command("REPLICATE", primary.id)
        for primary in primaries:
            _wait_for_replicas(primary, 1)
        self.wait_until_converged()
        for node in nodes:
            node.admin.config_set("cluster-node-timeout", round(self._node_timeout * 1000))
            node.admin.config_rewrite()

    def _get_slot_owners(self, node=None):
        """Return each slot range and its owner, according to `node` or the first running node."""
        server_by_port = {server.port: server for server in self.servers}
        slot_ranges = (node or _filter_running(self.servers)[0]).run_cluster_command("SLOTS")
        return [
            (range(first_slot, last_slot + 1), server_by_port[owner[1]])
            for first_slot, last_slot, owner, *_ in slot_ranges
        ]


class ClusterNode(Server):
    """A server process in cluster mode."""

    @property
    def id(self):
        return self.run_cluster_command("MYID")

    def run_cluster_command(self, *args):
        """Run a CLUSTER subcommand on this node, and return its reply."""
        return self.admin.execute_command("CLUSTER", *args)

    def has_known_replica(self, replica):
        """Return whether CLUSTER NODES on this node lists `replica` as a replica."""
        lines = self.run_cluster_command("NODES").splitlines()
        return any(b":%d@" % replica.port in line and b"slave" in line for line in lines)

    def _build_config_lines(self):
        self.bus_port = self._reserve_port()
        return [
            *super()._build_config_lines(),
            "cluster-enabled yes",
            f"cluster-port {self.bus_port}",
            # The gossip interval depends on this timeout, so it is short until the cluster forms.
            "cluster-node-timeout 1000",
            "cluster-replica-validity-factor 0",
            "cluster-allow-replica-migration no",
            "cluster-require-full-coverage no",
        ]


def _filter_running(servers):
    return [server for server in servers if server.is_running]


def _get_slot(key):
    return key_slot(key.encode() if isinstance(key, str) else key)


def _is_replica_of(server, primary):
    info = server.get_replication_info()
    return info.get("master_port") == primary.port and info["master_link_status"] == "up"


def _wait_for_replicas(primary, replica_count):
    """Wait until `replica_count` replicas acknowledge a write to `primary`.

    The link status is not sufficient, because it is up shortly before the primary sends writes.
    """

    def is_write_acknowledged():
        pipeline = primary.admin.pipeline(transaction=False)
        # FLUSHALL is replicated, and creates no key.
        pipeline.flushall().info("replication").wait(replica_count, 20)
        _, info, ack_count = pipeline.execute()
        # At offset 0, WAIT counts replicas that have acknowledged nothing.
        return info["master_repl_offset"] and ack_count >= replica_count

    def are_replicas_online():
        return str(primary.get_replication_info()).count("'online'") >= replica_count

    # Wait for the full sync first, because a FLUSHALL during it can crash Redis 6.2.
    wait_until(are_replicas_online, CONVERGENCE_TIMEOUT)
    wait_until(is_write_acknowledged, CONVERGENCE_TIMEOUT)
