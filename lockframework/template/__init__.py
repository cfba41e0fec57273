"""Templates for values that a Spring RedisTemplate can share, with fenced writes."""

from lockframework.template.async_template import AsyncRedisTemplate
from lockframework.template.serializers import JsonSerializer, Serializer, StringSerializer
from lockframework.template.sync_template import RedisTemplate
from lockframework.template.transaction import Transaction

__all__ = [
    "AsyncRedisTemplate",
    "JsonSerializer",
    "RedisTemplate",
    "Serializer",
    "StringSerializer",
    "Transaction",
]
