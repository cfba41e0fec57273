"""Fair, self-renewing distributed locks on Redis, configured the Spring way."""

from lockframework.config import Settings, load_settings
from lockframework.container import LockContainer
from lockframework.errors import (
    ConfigError,
    LockError,
    LockLost,
    LockTimeout,
    LockUnavailable,
    StaleFence,
)
from lockframework.locks.async_service import AsyncLockService
from lockframework.locks.decorator import locked
from lockframework.locks.election import AsyncCandidate, Candidate
from lockframework.locks.lease import AsyncLease, Lease
from lockframework.locks.reentrancy import current_lease
from lockframework.locks.service import LockService
from lockframework.locks.timestamp import TimestampLockService
from lockframework.operations.health import Health
from lockframework.protocol.lock_info import Holder, LockInfo
from lockframework.template import (
    AsyncRedisTemplate,
    JsonSerializer,
    RedisTemplate,
    StringSerializer,
)

__version__ = "0.1.0"

__all__ = [
    "AsyncCandidate",
    "AsyncLease",
    "AsyncLockService",
    "AsyncRedisTemplate",
    "Candidate",
    "ConfigError",
    "Health",
    "Holder",
    "JsonSerializer",
    "Lease",
    "LockContainer",
    "LockError",
    "LockInfo",
    "LockLost",
    "LockService",
    "LockTimeout",
    "LockUnavailable",
    "RedisTemplate",
    "Settings",
    "StaleFence",
    "StringSerializer",
    "TimestampLockService",
    "current_lease",
    "load_settings",
    "locked",
]
