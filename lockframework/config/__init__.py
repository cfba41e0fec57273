"""Loads configuration files, profiles and environment variables into immutable `Settings`."""

from lockframework.config.loading import load_settings
from lockframework.config.provenance import Explanation, explain_settings
from lockframework.config.settings import (
    ClusterSettings,
    LockSettings,
    Policy,
    PoolSettings,
    RedisSettings,
    SentinelSettings,
    Settings,
    SslSettings,
)
from lockframework.config.value_types import Address

__all__ = [
    "Address",
    "ClusterSettings",
    "Explanation",
    "LockSettings",
    "Policy",
    "PoolSettings",
    "RedisSettings",
    "SentinelSettings",
    "Settings",
    "SslSettings",
    "explain_settings",
    "load_settings",
]
