"""Checks that locks can be acquired, by acquiring and releasing one on each primary."""

import uuid
from dataclasses import dataclass

from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from lockframework.discovery.topology import Topology
from lockframework.errors import ConfigError, LockUnavailable
from lockframework.operations.effects import Operation
from lockframework.operations.retry import execute_request
from lockframework.protocol.requests import ReleaseRequest
from lockframework.state.acquisition import Acquisition
from lockframework.state.policies import PolicyResolver
from lockframework.state.registry import LockRegistry
from lockframework.util.clock import get_time


@dataclass(frozen=True, slots=True)
class Health:
    """The result of `health()`. Its truth value is True if locks can be acquired.

    Attributes:
        problem: Why a lock could not be acquired or released, or None.
        latency: Seconds that the whole check took.
    """

    problem: str | None
    latency: float

    def __bool__(self) -> bool:
        return self.problem is None


def check_health(
    registry: LockRegistry, topology: Topology, policies: PolicyResolver
) -> Operation[Health]:
    """Probe each primary. A probe creates no lease or event; after a failure its key expires."""
    context, started_at = registry.context, get_time()
    if registry.is_closing:
        return Health("The container is shut down", 0.0)
    options = policies.resolve_options("health", {"wait": 0, "ttl": 1})
    name_prefix, probed_addresses = f"health-{uuid.uuid4().hex}-", set()
    for index in range(REDIS_CLUSTER_HASH_SLOTS):
        keys = context.key_layout.get_lock_keys(f"{name_prefix}{index}")
        if topology.get_address_for_key(keys.lock_key) in probed_addresses:
            continue
        acquisition = Acquisition(context, keys.name, options)
        try:
            acquire_request = acquisition.build_acquire_request(subscription=None)
            yield from execute_request(context, acquire_request, acquisition)
            release_request = ReleaseRequest(keys, context.short_request_timeout, acquisition.id)
            yield from execute_request(context, release_request)
        except LockUnavailable as error:
            return Health(error.reason, get_time() - started_at)
        except ConfigError as error:
            return Health(str(error), get_time() - started_at)
        # The address is looked up again, because the first probe triggers the first discovery.
        probed_addresses.add(topology.get_address_for_key(keys.lock_key))
        if probed_addresses >= topology.snapshot.primaries.keys():
            break
    return Health(None, get_time() - started_at)
