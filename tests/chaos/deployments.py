"""The deployments of a chaos run. Those defined here imitate managed Redis services."""

from lockframework.embedded_server import HOST
from tests.support import Cluster, Proxy, Replicated, Sentinel, Standalone, wait_until
from tests.support.topologies import CONVERGENCE_TIMEOUT


class AppendOnly(Standalone):
    """One server with AOF. It writes each command before it replies, so SIGKILL loses no data."""

    def __init__(self):
        # Frequent rewrites keep the file small, so that a restart takes much less than a ttl.
        super().__init__(
            "--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "2mb"
        )


class Evicting(Standalone):
    """One server that evicts keys with a ttl when it reaches `maxmemory`."""

    def __init__(self):
        super().__init__("--maxmemory", "10mb", "--maxmemory-policy", "volatile-lru")


class SingleAddress(Replicated):
    """A primary and a replica behind one `proxy`, which is the only address that clients know."""

    @property
    def redis(self):
        return self.primary.redis | {"port": self.proxy.port}

    def get_primary(self, key=None):
        return self.primary

    def promote_replica(self):
        """Make the replica a second writable primary. The address does not move."""
        self.replica.admin.execute_command("REPLICAOF", "NO", "ONE")

    def move_address(self):
        """Send new connections to the other server, and swap `primary` and `replica`."""
        self.primary, self.replica = self.replica, self.primary
        self.proxy.move_address(self.primary.port)

    def demote_replaced_primary(self):
        """Make the server without the address a replica. Its client connections stay open."""
        self.replica.admin.execute_command("REPLICAOF", HOST, self.primary.port)

    def wait_until_converged(self):
        """Wait until the replica has every write that the primary executed before this call."""

        def is_write_acknowledged():
            # PUBLISH is replicated, and creates no key.
            pipeline = self.primary.admin.pipeline(transaction=False)
            return pipeline.publish("replication-marker", "").wait(1, 100).execute()[-1]

        wait_until(is_write_acknowledged, CONVERGENCE_TIMEOUT)

    def _start_servers(self):
        super()._start_servers()
        self.proxy = self._exit_stack.enter_context(Proxy(self.primary.port))


class RestrictedUserMixin:
    """Makes clients connect as a user that may run neither INFO nor WAIT."""

    @property
    def redis(self):
        return super().redis | {"username": "restricted"}

    def _add_server(self, *config):
        acl_line = f"user restricted on >{self.password} ~* &* +@all -@dangerous -wait"
        return super()._add_server(acl_line, *config)


class RestrictedStandalone(RestrictedUserMixin, Standalone):
    pass


class RestrictedSingleAddress(RestrictedUserMixin, SingleAddress):
    pass


# The slowest deployments come first, so that concurrent runs end at about the same time.
TOPOLOGY_CLASSES = {
    "cluster": Cluster,
    "sentinel": Sentinel,
    "single-address": SingleAddress,
    "single-address-restricted": RestrictedSingleAddress,
    "restricted": RestrictedStandalone,
    "aof": AppendOnly,
    "evicting": Evicting,
    "standalone": Standalone,
}
