"""Deployments and server faults that the scenarios share."""

import time
from contextlib import ExitStack

from lockframework.embedded_server import HOST
from tests.production.lock_helpers import get_call_count
from tests.support import Proxy, Server, wait_until

APP_LOGIN = {"username": "app", "password": "app-password"}
MAXMEMORY = "100mb"


class PlainServer(Server):
    """A server process that clients cannot tell from one that the user has started."""

    def __enter__(self):
        super().__enter__()
        self.restart()  # Only the first process of an `EmbeddedServer` is marked as new.
        return self


class FailoverPair:
    """A context manager that runs a `primary` and a `replica` behind one address, the `proxy`.

    The first replica connects to its primary through another proxy, the `replication_link`.
    """

    def __enter__(self):
        with ExitStack() as exit_stack:
            self.primary = exit_stack.enter_context(Server())
            self.replica = exit_stack.enter_context(PlainServer(password=self.primary.password))
            self.proxy = exit_stack.enter_context(Proxy(self.primary.port))
            self.replication_link = exit_stack.enter_context(Proxy(self.primary.port))
            self.replica.admin.replicaof(HOST, self.replication_link.port)
            self.wait_for_replica()
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._exit_stack.close()

    @property
    def redis(self):
        """The `RedisSettings` keywords that connect to the address."""
        return self.primary.redis | {"port": self.proxy.port}

    def wait_for_replica(self):
        """Wait until the replica acknowledges a new write."""

        def is_write_acknowledged():
            pipeline = self.primary.admin.pipeline(transaction=False)
            write_count, _ = pipeline.incr("write-count").wait(1, 20).execute()
            is_online = "'online'" in str(self.primary.get_replication_info())
            return is_online and self.replica.admin.get("write-count") == b"%d" % write_count

        wait_until(is_write_acknowledged, 30)

    def detach_replica(self):
        """End the replication, and keep the replica read-only."""
        disconnect_replica(self.primary, self.replica)

    def promote_replica(self):
        """Move the address to the replica. The old primary stays writable and connected."""
        self.replica.admin.replicaof("NO", "ONE")
        self.proxy.move_address(self.replica.port)
        self.primary, self.replica = self.replica, self.primary

    def exchange_roles(self):
        """Promote the replica, and demote the old primary, which keeps its clients."""
        self.promote_replica()
        self.replica.admin.replicaof(HOST, self.primary.port)


def disconnect_replica(primary, replica):
    """Close the replication link, and make each attempt to open it again fail."""
    replica.admin.config_set("masterauth", "incorrect")
    primary.admin.client_kill_filter(_type="replica")


def build_user_config(permissions):
    """Return the configuration line that gives the user of `APP_LOGIN` these ACL rules."""
    return f"user {APP_LOGIN['username']} on >{APP_LOGIN['password']} {permissions}"


def set_user_permissions(server, permissions):
    server.admin.execute_command("ACL", "SETUSER", *build_user_config(permissions).split()[1:])


def enable_eviction(server, policy="volatile-lru"):
    server.admin.config_set("maxmemory-eviction-tenacity", 100)  # An eviction has no time limit.
    server.admin.config_set("maxmemory-policy", policy)
    server.admin.config_set("maxmemory", MAXMEMORY)


def evict_keys(server):
    """Make `server` evict every key that its policy allows, and assert that there was one."""
    # The server runs one pipeline without interruption, so no other client gets an OOM error.
    pipeline = server.admin.pipeline(transaction=False)
    pipeline.info("stats").config_set("maxmemory", 1).ping()
    stats_before, *_, stats_after = pipeline.config_set("maxmemory", MAXMEMORY).info().execute()
    assert stats_after["evicted_keys"] > stats_before["evicted_keys"]


def wait_for_periodic_check(server):
    """Wait until an idle client runs a script, so that its next check is as late as possible."""

    def count_script_calls():
        return get_call_count(server, "eval") + get_call_count(server, "evalsha")

    initial_count = count_script_calls()
    wait_until(lambda: count_script_calls() > initial_count)
    time.sleep(0.05)  # The checks of the other clients are due at the same time.
