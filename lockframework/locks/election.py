"""Leader election: a candidate queues for an exclusive lock, and queues again after losing it."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Generic, Self

from lockframework.engine.async_driver import run_async
from lockframework.engine.resources import ProcessResources
from lockframework.engine.sync_driver import run_sync
from lockframework.errors import ConfigError, LockUnavailable
from lockframework.locks.lease import AsyncLease, Lease, reject_coroutine_function
from lockframework.locks.reentrancy import LeaseT
from lockframework.operations.acquire import acquire_lock
from lockframework.operations.effects import CallFunction, Operation, WaitForSignal
from lockframework.operations.release import release_lease
from lockframework.state.acquisition import Acquisition
from lockframework.state.campaign_state import CampaignState
from lockframework.state.lease_state import LeaseState, LossReason
from lockframework.state.options import LockOptions
from lockframework.state.wakeup_signal import WakeupSignal
from lockframework.transport.subscriptions import SubscriptionTable
from lockframework.util import timing
from lockframework.util.clock import get_time
from lockframework.util.log import logger


class BaseCandidate(Generic[LeaseT]):
    """The campaign that `Candidate` and `AsyncCandidate` share.

    The two callbacks alternate, and `on_revoked` returns before the lock is handed over.
    """

    def __init__(
        self,
        resources: ProcessResources,
        name: str,
        options: LockOptions,
        on_elected: Callable[[LeaseT], object] | None,
        on_revoked: Callable[[], object] | None,
    ) -> None:
        self._resources = resources
        self._name = name
        self._options = options
        self._on_elected = on_elected
        self._on_revoked = on_revoked
        self._campaign = CampaignState()
        self._lease: LeaseT | None = None

    @property
    def is_leader(self) -> bool:
        """Whether this candidate holds the lock.

        Reading it after the lease has expired reports the loss, as reading `Lease.held` does.
        """
        return bool((lease := self._lease) and lease.held)

    def step_down(self) -> None:
        """If this candidate is the leader, hand over the lock and join the end of the queue."""
        if self._lease:
            self._campaign.signal.notify_waiter()

    def _run_campaign(
        self, subscriptions: SubscriptionTable, lease_type: type[LeaseT]
    ) -> Operation[None]:
        registry, campaign = self._resources.registry, self._campaign
        registry.campaigns.add(campaign)
        try:
            while True:
                campaign.signal = WakeupSignal()
                campaign.acquisition = Acquisition(registry.context, self._name, self._options)
                # This check comes last, so that a later stop request finds the objects above.
                if campaign.is_stopped or registry.is_closing:
                    return
                try:
                    state = yield from acquire_lock(registry, subscriptions, campaign.acquisition)
                    if state:
                        yield from self._act_as_leader(lease_type(self._resources, state), state)
                    continue
                except (LockUnavailable, ConfigError) as error:
                    if not campaign.is_stopped:
                        logger.warning("The campaign for %r will try again: %s", self._name, error)
                except Exception:
                    logger.exception("A callback of the candidate for %r failed", self._name)
                    campaign.signal = (
                        WakeupSignal()
                    )  # A step-down or loss may have set the old one.
                if not campaign.is_stopped:
                    yield WaitForSignal(get_time() + timing.CAMPAIGN_RETRY_DELAY, campaign.signal)
        finally:
            registry.campaigns.discard(campaign)

    def _act_as_leader(self, lease: LeaseT, lease_state: LeaseState) -> Operation[None]:
        """Run the callbacks around one period as leader, and then release the lock."""
        signal, callback_error = self._campaign.signal, None
        lease_state.is_in_critical_section = True  # A shutdown must wait for `on_revoked`.
        lease_state.add_loss_callback(signal.notify_waiter)
        try:
            if not self._campaign.is_stopped:
                self._lease = lease
                try:
                    if self._on_elected:
                        yield CallFunction(self._on_elected, lease)
                    while lease_state.is_held() and not signal.is_signaled:
                        yield WaitForSignal(lease_state.expires_at, signal)
                except Exception as error:
                    callback_error = error
                self._lease = None
                if self._on_revoked:
                    yield CallFunction(self._on_revoked)
        except Exception as error:
            callback_error = error
        except BaseException:
            # `on_revoked` cannot run, so the leader's work may continue and no hand-over is safe.
            lease_state.mark_lost(LossReason.CANDIDATE_CANCELLED)
            raise
        finally:
            self._lease = None
        yield from release_lease(self._resources.registry, lease_state)
        if callback_error:
            raise callback_error


class Candidate(BaseCandidate[Lease]):
    """A participant in a leader election, which runs on its own thread.

    It stops at `stop()`, at the end of its `with` block, or when the container shuts down.
    """

    def __init__(
        self,
        resources: ProcessResources,
        name: str,
        options: LockOptions,
        on_elected: Callable[[Lease], object] | None,
        on_revoked: Callable[[], object] | None,
    ) -> None:
        reject_coroutine_function(on_elected, "on_elected")
        reject_coroutine_function(on_revoked, "on_revoked")
        super().__init__(resources, name, options, on_elected, on_revoked)
        transport = resources.sync_transport
        operation = self._run_campaign(transport.subscriptions, Lease)
        self._thread = threading.Thread(
            target=run_sync,
            args=(operation, transport),
            name="lockframework-candidate",
            daemon=True,
        )
        self._thread.start()

    def stop(self) -> None:
        """Leave the election, and block until a held lock has been handed over."""
        self._campaign.request_stop()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


class AsyncCandidate(BaseCandidate[AsyncLease]):
    """A participant in a leader election, which runs in its own task.

    It stops at `await stop()`, at the end of its `async with` block, or when the container shuts
    down. If its event loop ends first, the next leader must wait for the ttl.
    """

    def __init__(
        self,
        resources: ProcessResources,
        name: str,
        options: LockOptions,
        on_elected: Callable[[AsyncLease], object] | None,
        on_revoked: Callable[[], object] | None,
    ) -> None:
        super().__init__(
            resources,
            name,
            options,
            partial(_await_callback, on_elected) if on_elected else None,
            partial(_await_callback, on_revoked) if on_revoked else None,
        )
        transport = resources.async_transports.get_current_transport()
        operation = self._run_campaign(transport.subscriptions, AsyncLease)
        self._task = asyncio.create_task(run_async(operation, transport))

    async def stop(self) -> None:
        """Leave the election, and wait until a held lock has been handed over."""
        self._campaign.request_stop()
        if self._task is not asyncio.current_task():
            await asyncio.wait([self._task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()


async def _await_callback(callback: Callable[..., object], *args: object) -> None:
    """Run `callback`. If it awaits a task that it has cancelled, the campaign must continue."""
    if inspect.isawaitable(result := callback(*args)):
        try:
            await result
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError(
                "The callback raised CancelledError, but was not cancelled"
            ) from error
