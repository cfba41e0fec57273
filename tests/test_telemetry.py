"""Events, logs, OpenTelemetry and the health check."""

import asyncio
import logging
import subprocess
import sys
import threading
import time
from collections import Counter
from contextvars import ContextVar
from types import SimpleNamespace

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lockframework import ConfigError, LockLost, LockTimeout, LockUnavailable
from lockframework.events import Acquired, Lost, Released, TimedOut
from tests.support import Standalone, get_server_version, wait_until

LOG_INJECTION_NAME = "a\nERROR forged\r\x1b[2J\x9b\u202e%s{0}\ud800"


@pytest.fixture
def other_locks(standalone, create_container):
    """Return the lock service of a second container, which has no listeners."""
    return create_container(standalone.redis).locks()


@pytest.fixture
def events():
    return []


@pytest.fixture
def create_observed_container(standalone, create_container, events):
    """Return a function that creates a container whose last listener appends to `events`."""

    def create(*listeners, redis=standalone.redis, **lock_settings):
        container = create_container(redis, **lock_settings)
        container.listeners.add_args(*listeners, events.append)
        return container

    return create


@pytest.fixture(params=["blocking", "asyncio"])
def run_with_lock(request):
    """Return a function that calls `body(lease)` in a `with` block of the service's `method`.

    The test runs once per runtime.
    """

    def run_body(container, method, *args, body=lambda lease: lease, **options):
        async def run_async():
            async with getattr(container.async_locks(), method)(*args, **options) as lease:
                return body(lease)

        if request.param == "asyncio":
            return asyncio.run(run_async())
        with getattr(container.locks(), method)(*args, **options) as lease:
            return body(lease)

    return run_body


@pytest.mark.parametrize(
    ("method_and_args", "kind"),
    [(["lock", "a"], "exclusive"), (["read", "a"], "read"), (["semaphore", "a", 2], "semaphore")],
)
def test_with_block_emits_acquired_then_released(
    create_observed_container, events, run_with_lock, method_and_args, kind
):
    container, started_at = create_observed_container(), time.monotonic()
    fence = run_with_lock(
        container, *method_and_args, body=lambda lease: time.sleep(0.02) or lease.fence
    )
    acquired, released = events
    assert acquired == Acquired("a", kind, fence, acquired.waited)
    assert released == Released("a", kind, fence, released.held)
    assert acquired.waited > 0 and released.held >= 0.02
    assert acquired.waited + released.held < time.monotonic() - started_at


def test_busy_lock_emits_timed_out(create_observed_container, events, run_with_lock, other_locks):
    container = create_observed_container()
    with other_locks.lock("a"):
        with pytest.raises(LockTimeout):
            run_with_lock(container, "lock", "a", wait=0.05)
        assert container.locks().try_acquire("a") is None
    assert [type(event) for event in events] == [TimedOut, TimedOut]
    assert events[0].waited >= 0.05


def test_lock_all_emits_events_per_name_and_reentry_emits_none(create_observed_container, events):
    locks = create_observed_container().locks()
    with locks.lock_all(["b", "a"]), locks.lock("a"):
        pass
    emitted = [(type(event), event.name) for event in events]
    assert emitted[:2] == [(Acquired, "a"), (Acquired, "b")]
    assert Counter(emitted[2:]) == {(Released, "a"): 1, (Released, "b"): 1}


@pytest.mark.parametrize("detected_by", ["renewal", "release"])
def test_lost_lease_emits_one_lost_event_and_no_released_event(
    create_observed_container, events, run_with_lock, other_locks, caplog, detected_by
):
    def revoke_lease(lease):
        other_locks.force_release("a", now=True)
        wait_until(lambda: detected_by == "release" or len(events) == 2)

    container = create_observed_container(ttl="1s" if detected_by == "renewal" else "30s")
    with pytest.raises(LockLost):
        run_with_lock(container, "lock", "a", body=revoke_lease)
    wait_until(lambda: len(events) == 2)
    container.shutdown_resources()
    acquired, lost = events
    assert lost == Lost("a", "exclusive", acquired.fence, lost.held, lost.reason)
    (warning,) = caplog.records
    assert (warning.name, warning.levelname) == ("lockframework", "WARNING")
    assert warning.getMessage() == f"Lost lock 'a' after {lost.held:.3f} s: {lost.reason}"


def test_connection_failure_does_not_emit_timed_out(create_observed_container, events, standalone):
    locks = create_observed_container(redis=standalone.redis | {"password": "wrong"}).locks()
    with pytest.raises((LockUnavailable, ConfigError)):
        locks.try_acquire("a")
    assert events == []


def test_listeners_run_in_caller_context_except_for_lost_event(
    create_observed_container, run_with_lock, other_locks
):
    request_id, context_by_event = ContextVar("request", default=None), {}

    def record_context(event):
        context_by_event[type(event)] = (
            request_id.get(),
            threading.current_thread() is caller_thread,
        )

    container, caller_thread = create_observed_container(record_context), threading.current_thread()
    request_id.set(7)
    run_with_lock(container, "lock", "a")
    with pytest.raises(LockLost):
        run_with_lock(
            container, "lock", "a", body=lambda lease: other_locks.force_release("a", now=True)
        )
    wait_until(lambda: Lost in context_by_event)
    assert (context_by_event[Acquired], context_by_event[Released], context_by_event[Lost][1]) == (
        (7, True),
        (7, True),
        False,
    )


def test_listener_exception_does_not_affect_lock_or_other_listeners(
    create_observed_container, events, run_with_lock, other_locks, caplog
):
    container = create_observed_container(lambda event: 1 / 0)
    assert run_with_lock(container, "lock", "a", body=lambda lease: lease.held)
    with other_locks.lock("a", wait=0), pytest.raises(LockTimeout):
        run_with_lock(container, "lock", "a", wait=0)
    with pytest.raises(LockLost):
        run_with_lock(
            container, "lock", "a", body=lambda lease: other_locks.force_release("a", now=True)
        )
    wait_until(lambda: len(events) == 5)
    assert [type(event) for event in events] == [Acquired, Released, TimedOut, Acquired, Lost]
    exception_types = [record.exc_info[0] for record in caplog.records if record.exc_info]
    assert exception_types == [ZeroDivisionError] * 5


def test_listener_blocked_on_lost_event_does_not_delay_renewal(
    create_observed_container, other_locks
):
    listener_entered, test_finished = threading.Event(), threading.Event()
    container = create_observed_container(
        lambda event: type(event) is Lost and (listener_entered.set() or test_finished.wait(30))
    )
    renewed_lease = container.locks().acquire("renewed", ttl=1)
    with pytest.raises(LockLost), container.locks().lock("lost"):
        other_locks.force_release("lost", now=True)
    assert listener_entered.wait(10)
    wait_until(lambda: other_locks.leader("renewed").age > 1.1)
    assert renewed_lease.held
    test_finished.set()


def test_normal_operation_logs_nothing(topology, create_container, run_with_lock, caplog):
    caplog.set_level(logging.DEBUG, "lockframework")
    container = create_container(topology.redis)
    with container.locks().lock("busy"), pytest.raises(LockTimeout):
        run_with_lock(create_container(topology.redis), "lock", "busy", wait=0.02)
    run_with_lock(container, "lock_all", ["a", "b"])
    assert container.locks().health()
    container.shutdown_resources()
    assert caplog.messages == []


def test_log_messages_escape_lock_name_and_omit_token(
    create_observed_container, other_locks, caplog
):
    locks = create_observed_container(lambda event: 1 / 0).locks()
    with pytest.raises(LockLost), locks.lock(LOG_INJECTION_NAME) as lease:
        other_locks.force_release(LOG_INJECTION_NAME, now=True)
    other_locks.acquire(LOG_INJECTION_NAME, ttl=1)  # The lease is dropped without a release.
    for expected in "A listener failed on Lost", "Lost lock", "dropped without a release":
        wait_until(lambda expected=expected: expected in caplog.text)
    for message in caplog.messages:
        assert message.isprintable()
        assert repr(LOG_INJECTION_NAME) in message
    assert lease.token.split(":")[0] not in caplog.text


@pytest.fixture
def telemetry(monkeypatch):
    """Patch in real SDK providers, because a process can set the global providers only once."""
    reader = InMemoryMetricReader()
    exporter = InMemorySpanExporter()
    tracer_provider = TracerProvider()
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader]).get_meter)
    monkeypatch.setattr(trace, "get_tracer", tracer_provider.get_tracer)

    def get_points():
        """Return the data point of each series, keyed by metric name and attribute values."""
        return {
            (metric.name, *(value for _, value in sorted(point.attributes.items()))): point
            for resource in reader.get_metrics_data().resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    return SimpleNamespace(get_points=get_points, get_spans=exporter.get_finished_spans)


def test_metrics_record_count_and_duration_of_every_outcome(
    telemetry, create_observed_container, events, run_with_lock, other_locks
):
    container = create_observed_container(opentelemetry=True)
    run_with_lock(container, "lock", "a")
    with other_locks.lock("a"), pytest.raises(LockTimeout):
        run_with_lock(container, "read", "a", wait=0.02)
    with pytest.raises(LockLost):
        run_with_lock(
            container, "lock", "a", body=lambda lease: other_locks.force_release("a", now=True)
        )
    wait_until(lambda: ("lock.hold.duration", "exclusive", "lost") in telemetry.get_points())
    first_acquired, released, timed_out, second_acquired, lost = events
    totals = {
        series: getattr(point, "sum", None) or point.value
        for series, point in telemetry.get_points().items()
    }
    assert totals == {
        ("lock.acquired", "exclusive"): 2,
        ("lock.timed_out", "read"): 1,
        ("lock.released", "exclusive"): 1,
        ("lock.lost", "exclusive"): 1,
        ("lock.wait.duration", "exclusive", "acquired"): first_acquired.waited
        + second_acquired.waited,
        ("lock.wait.duration", "read", "timed_out"): timed_out.waited,
        ("lock.hold.duration", "exclusive", "released"): released.held,
        ("lock.hold.duration", "exclusive", "lost"): lost.held,
    }
    assert (
        telemetry.get_points()["lock.wait.duration", "read", "timed_out"].explicit_bounds[0] < 0.001
    )


def test_metric_series_count_depends_on_policies_not_lock_names(
    telemetry, create_observed_container
):
    locks = create_observed_container(
        opentelemetry=True, policies={"order:*": {}, "order:vip:*": {}}
    ).locks()
    for index in range(50):
        for name_prefix in "order:", "order:vip:", "user:":
            locks.acquire(f"{name_prefix}{index}").release()
    points = telemetry.get_points()
    assert len(points) == 4 * 3
    assert {
        series[1:]: point.value for series, point in points.items() if "lock.acquired" in series
    } == {
        ("exclusive", "order:*"): 50,
        ("exclusive", "order:vip:*"): 50,
        ("exclusive",): 50,
    }


def test_wait_span_is_child_of_caller_span(
    telemetry, create_observed_container, run_with_lock, other_locks
):
    container = create_observed_container(opentelemetry=True, policies={"order:*": {}})
    with other_locks.lock("order:7"), trace.get_tracer("shop").start_as_current_span("request"):
        with pytest.raises(LockTimeout):
            run_with_lock(container, "lock", "order:7", wait=0.05)
        run_with_lock(container, "lock", "free")
    busy_span, free_span, request_span = telemetry.get_spans()
    assert (busy_span.name, busy_span.parent, free_span.parent) == (
        "lock wait",
        request_span.context,
        request_span.context,
    )
    assert (
        request_span.start_time
        < busy_span.start_time
        <= busy_span.end_time - 50e6
        < request_span.end_time
    )
    assert busy_span.attributes == {
        "lock.name": "order:7",
        "lock.kind": "exclusive",
        "lock.policy": "order:*",
        "lock.outcome": "timed_out",
    }
    assert free_span.attributes["lock.outcome"] == "acquired"


def test_span_escapes_surrogate_in_lock_name(telemetry, create_observed_container):
    create_observed_container(opentelemetry=True).locks().acquire("a\ud800").release()
    assert telemetry.get_spans()[0].attributes["lock.name"].encode() == rb"a\ud800"


def test_missing_opentelemetry_package_error_names_extra(create_observed_container, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ConfigError, match=r"install lockframework\[opentelemetry\]"):
        create_observed_container(opentelemetry=True).locks()


def test_opentelemetry_package_is_not_required_when_disabled(standalone, prefix):
    script = f"""
import sys
sys.modules["opentelemetry"] = None
from lockframework import LockContainer, Settings
settings = Settings(redis={standalone.redis!r}, lock={{"prefix": {prefix!r}}})
LockContainer(settings=settings).locks().acquire("a").release()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(params=["blocking", "asyncio"])
def check_health(request):
    """Return a function that runs the health check. The test runs once per runtime."""
    if request.param == "blocking":
        return lambda container: container.locks().health()
    return lambda container: asyncio.run(container.async_locks().health())


def test_health_check_leaves_no_lock_key_and_emits_no_event(
    topology, create_observed_container, events, check_health, prefix
):
    health = check_health(create_observed_container(redis=topology.redis))
    assert health and health.problem is None and health.latency > 0
    assert events == []
    keys = topology.create_client().scan_iter(f"{prefix}*")
    assert all(key.endswith((b"fence", b"epoch")) for key in keys)


def test_health_check_probes_every_cluster_primary(cluster, create_container, check_health, prefix):
    assert check_health(create_container(cluster.redis))
    probed_primaries = {
        cluster.get_primary(key) for key in cluster.create_client().scan_iter(f"{prefix}*fence")
    }
    assert len(probed_primaries) == len(cluster.create_client().get_primaries())


def test_paused_server_is_unhealthy_until_resumed(create_container, check_health):
    with Standalone() as deployment:
        container = create_container(deployment.redis | {"timeout": 300})
        wait_until(lambda: check_health(container))
        deployment.server.pause()
        health = check_health(container)
        assert not health and str(deployment.port) in health.problem
        assert health.latency < 3
        deployment.server.resume()
        wait_until(lambda: check_health(container))


@pytest.mark.parametrize(
    ("server_args", "expected_problem"),
    [
        (["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"], "may evict lock keys"),
        (["--maxmemory", "1"], "memory"),
        (["--min-replicas-to-write", "1"], "replicas"),
    ],
)
def test_reachable_server_that_cannot_grant_locks_is_unhealthy(
    create_container, server_args, expected_problem
):
    if expected_problem == "replicas" and get_server_version() < (7,):
        pytest.skip("before Redis 7, scripts ignore min-replicas-to-write")
    with Standalone(*server_args) as deployment:
        health = create_container(deployment.redis).locks().health()
    assert not health and expected_problem in health.problem


def test_health_check_fails_on_wrong_password_without_leaking_it(
    standalone, create_container, check_health
):
    health = check_health(create_container(standalone.redis | {"password": "hunter2"}))
    assert not health and "hunter2" not in health.problem


@pytest.mark.parametrize("is_used_before_shutdown", [True, False])
def test_container_is_unhealthy_after_shutdown(
    standalone, create_container, is_used_before_shutdown
):
    container = create_container(standalone.redis)
    locks = container.locks()
    assert not is_used_before_shutdown or locks.health()
    container.shutdown_resources()
    assert "shut down" in locks.health().problem
