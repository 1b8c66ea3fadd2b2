"""What `instrument()` needs to make other libraries' spans while no provider has been set."""

from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from agent_otel.record import context, runtime
from agent_otel.record.guard import contained, report
from agent_otel.record.kinds.requests import being_sent
from agent_otel.record.otel import provider
from agent_otel.record.propagation import parents


def is_on() -> bool:
    return runtime.recorder().enabled


def in_request() -> bool:
    return being_sent() is not None


def tracer(*args: Any, **kwargs: Any) -> trace.Tracer:
    return provider.own.get_tracer(*args, **kwargs)


def parent_context(given: Context | None) -> Context | None:
    """The context in which a span gets the parent that one of ours would, as from `TRACEPARENT`."""
    try:
        inside = context.current() if given is None else given
        origin = parents.ambient(inside)[1]
        current = trace.get_current_span(inside).get_span_context()
        if origin is None or int(origin.span_id, 16) == current.span_id:
            return inside
        return trace.set_span_in_context(trace.NonRecordingSpan(origin.span_context()), inside)
    except Exception as error:
        report("another library's span", error)
        return given


@contained
def watch_host() -> None:
    if is_on():
        provider.watch_host()
