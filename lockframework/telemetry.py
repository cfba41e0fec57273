"""Records lock events as OpenTelemetry metrics and spans."""

import time

from lockframework.config import LockSettings
from lockframework.errors import ConfigError
from lockframework.events import Acquired, Listener, LockEvent, Lost, Released, TimedOut
from lockframework.state.policies import PolicyResolver

_OUTCOMES = {Acquired: "acquired", TimedOut: "timed_out", Released: "released", Lost: "lost"}
# These are seconds. The default buckets assume milliseconds, so nearly every value would be in one.
_BUCKETS = (0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 3600)


def create_telemetry_listener(settings: LockSettings) -> Listener:
    """Return a listener for the global providers, which the application may also set later."""
    try:
        from opentelemetry import metrics, trace
    except ModuleNotFoundError as error:
        raise ConfigError(
            "lock.opentelemetry is true, but OpenTelemetry is not installed: "
            "install lockframework[opentelemetry]"
        ) from error

    policies = PolicyResolver(settings)
    meter, tracer = metrics.get_meter("lockframework"), trace.get_tracer("lockframework")
    wait_histogram, hold_histogram = (
        meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS)
        for name, description in (
            ("lock.wait.duration", "Time from an acquire call to its grant or timeout"),
            ("lock.hold.duration", "Time from a grant to the release or loss of the lease"),
        )
    )
    counters = {
        outcome: meter.create_counter(f"lock.{outcome}", "{lock}") for outcome in _OUTCOMES.values()
    }

    def record_event(event: LockEvent) -> None:
        outcome = _OUTCOMES[type(event)]
        # The number of names is unbounded, so a metric has only the name's policy pattern.
        attributes = {"lock.kind": event.kind}
        if pattern := policies.find_pattern(event.name):
            attributes["lock.policy"] = pattern
        counters[outcome].add(1, attributes)
        attributes = attributes | {"lock.outcome": outcome}
        if isinstance(event, Released | Lost):
            hold_histogram.record(event.held, attributes)
        elif isinstance(event, Acquired | TimedOut):
            wait_histogram.record(event.waited, attributes)
            # A lone surrogate is valid in a name, but not in an exporter's UTF-8.
            name = event.name.encode(errors="backslashreplace").decode()
            # The event is emitted in the caller's context, so the caller's span is the parent.
            end_time_ns = time.time_ns()
            tracer.start_span(
                "lock wait",
                attributes=attributes | {"lock.name": name},
                start_time=end_time_ns - round(event.waited * 1e9),
            ).end(end_time_ns)

    return record_event
