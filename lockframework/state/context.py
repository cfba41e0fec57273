"""The values and queues that all acquisitions and leases of one container and process share."""

import math
from collections.abc import Sequence

from lockframework.config import Settings
from lockframework.events import Listener
from lockframework.protocol.keys import KeyLayout
from lockframework.protocol.tokens import get_process_id
from lockframework.state.event_publisher import EventPublisher
from lockframework.state.scheduler_queue import SchedulerQueue
from lockframework.util import timing


class ProcessContext:
    """A forked child creates a context of its own.

    Attributes:
        process_id: The `<pid>:<host>` part of every acquisition id.
        request_timeout: `redis.timeout`, the longest timeout of any attempt, in seconds.
        short_request_timeout: The timeout of a request that has no deadline, such as a release.
        max_fence: The highest fence that this process has seen.
        verification_requested_at: When all leases were last scheduled for an immediate renewal.
        last_missing_lease: When the last lease that Redis no longer had was acquired, and when
            that was found.
    """

    def __init__(self, settings: Settings, listeners: Sequence[Listener]) -> None:
        self.key_layout = KeyLayout(settings.lock.prefix, settings.redis.cluster is not None)
        self.process_id = get_process_id()
        self.request_timeout = settings.redis.timeout.total_seconds()
        self.short_request_timeout = min(self.request_timeout, timing.MAX_DEADLINE_OVERRUN)
        self.scheduler_queue = SchedulerQueue()
        self.event_publisher = EventPublisher(listeners)
        self.max_fence = 0
        self.verification_requested_at = -math.inf
        self.last_missing_lease = math.inf, math.inf
