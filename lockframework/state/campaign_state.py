"""The part of a leader election campaign that other threads use to interrupt it."""

from lockframework.state.acquisition import Acquisition
from lockframework.state.wakeup_signal import WakeupSignal


class CampaignState:
    """What a candidate is currently waiting for.

    Attributes:
        signal: Ends the current period as leader, or the current retry delay.
        acquisition: The candidate's latest acquire call.
    """

    def __init__(self) -> None:
        self.is_stopped = False
        self.signal = WakeupSignal()
        self.acquisition: Acquisition | None = None

    def request_stop(self) -> None:
        """Make the campaign end, without waiting for it. It is safe to call from any thread."""
        self.is_stopped = True
        self.signal.notify_waiter()
        if acquisition := self.acquisition:
            acquisition.cancel()
