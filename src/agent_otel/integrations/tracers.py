"""Sees other libraries' spans without taking OpenTelemetry's global provider slot.

While the slot is empty, the API's stand-in tracers make their spans with our provider. Once the
program has set its own, they work as they would have, and we watch that provider.

The recorder imports OpenTelemetry too, so it is itself imported only with the first span.
"""

import functools
import sys
import weakref
from types import ModuleType
from typing import Any

from opentelemetry import trace

from agent_otel.integrations.patching import Patches

# Libraries whose own span for a request says no more than ours around it.
_SDKS = ("com.anthropic.sdk", "anthropic")
# The arguments that each stand-in was asked for with, and then our tracer for it.
_asked: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()
_tracers: weakref.WeakKeyDictionary[Any, trace.Tracer] = weakref.WeakKeyDictionary()


def install(patches: Patches, module: ModuleType) -> None:
    if module is trace:
        patches.instead(trace.ProxyTracerProvider, "get_tracer", _get_tracer)
        patches.instead(trace.ProxyTracer, "start_span", _start_span)
        patches.instead(trace.ProxyTracer, "start_as_current_span", _start_as_current_span)
    else:
        patches.instead(module.Tracer, "start_span", _start_sdk_span)


def _get_tracer(original: Any, provider: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer = original(provider, *args, **kwargs)
    if type(tracer) is trace.ProxyTracer:
        _asked[tracer] = args, kwargs
    return tracer


def _start_span(
    original: Any, stand_in: Any, /, name: str, context: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if not _slot_is_empty() or not (recording := _recording()).is_on():
        return original(stand_in, name, context, *args, **kwargs)
    given, named = _arguments_of(stand_in)
    if recording.in_request() and str(given and given[0]).startswith(_SDKS):
        return trace.INVALID_SPAN
    if (tracer := _tracers.get(stand_in)) is None:
        tracer = _tracers[stand_in] = recording.tracer(*given, **named)
    return tracer.start_span(name, recording.parent_context(context), *args, **kwargs)


def _start_as_current_span(original: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _slot_is_empty():
        return original(stand_in, *args, **kwargs)
    from opentelemetry.sdk.trace import Tracer

    _arguments_of(stand_in)
    # The SDK's calls `start_span` as the block is entered, which for a decorator is much later.
    return Tracer.start_as_current_span(stand_in, *args, **kwargs)


def _start_sdk_span(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _slot_is_empty():
        _recording().watch_host()
    return original(*args, **kwargs)


def _arguments_of(stand_in: Any) -> tuple[Any, Any]:
    """A tracer from before `instrument()` is named after the package that uses it."""
    if stand_in not in _asked:
        user = sys._getframe(3).f_globals.get("__name__", "")
        _asked[stand_in] = (str(user).partition(".")[0] or "unknown",), {}
    return _asked[stand_in]


def _slot_is_empty() -> bool:
    return type(trace.get_tracer_provider()) is trace.ProxyTracerProvider


@functools.cache
def _recording() -> Any:
    from agent_otel.record.otel import stand_ins

    return stand_ins
