"""The retry policy of the Cluster clients: retry only commands that a node has redirected.

A redirected command has not executed, so a retry cannot execute it twice.
"""

from typing import Any

import redis.asyncio.retry
from redis.backoff import ConstantBackoff
from redis.exceptions import AskError  # MovedError is a subclass of AskError.
from redis.retry import AbstractRetry, Retry

_RETRY_DELAY = 0.05
_MAX_RETRY_COUNT = 20


def build_cluster_options(retry_class: type[AbstractRetry[Any]]) -> dict[str, Any]:
    """Return the `RedisCluster` keyword arguments that control retries and slot map updates."""
    return {
        "retry": retry_class(
            ConstantBackoff(_RETRY_DELAY),
            _MAX_RETRY_COUNT,
            (AskError,),
            lambda error: isinstance(error, AskError),
        ),
        # Each transaction counts its own failures. With the default of 5, a transaction would
        # never reload the slot map.
        "reinitialize_steps": 1,
        "require_full_coverage": False,
    }


class _TransactionOnlyRetryMixin(AbstractRetry[Any]):
    def get_retries(self) -> int:
        """Return 0, which disables retries for commands and pipelines but not for transactions.

        Commands and pipelines follow redirects regardless of this count. They would use it to
        resend a request whose reply was lost.
        """
        return 0


class SyncRedirectRetry(_TransactionOnlyRetryMixin, Retry):
    """Retries the redirected transactions of a synchronous client."""


class AsyncRedirectRetry(_TransactionOnlyRetryMixin, redis.asyncio.retry.Retry):
    """Retries the redirected transactions of an asyncio client."""
