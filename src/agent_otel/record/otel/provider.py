"""The global tracer provider: the host's, or ours, which `configure()` installs.

Ours keeps other libraries' spans, and imports the SDK only when one of them asks for a tracer.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import trace

from agent_otel import conventions as names
from agent_otel.journal.records import Span
from agent_otel.process import exits
from agent_otel.record import runtime
from agent_otel.record.otel import host
from agent_otel.settings.options import Settings
from agent_otel.version import __version__

# Set once the host has added a span processor to our provider.
mirror: Callable[[Span, Settings], None] | None = None
_watched: object = None


class JournalProvider(trace.TracerProvider):
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._sdk: Any = None

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        tracer: trace.Tracer = self._provider().get_tracer(*args, **kwargs)
        return tracer

    def add_span_processor(self, added: Any) -> None:
        """It gets our spans too, each as it ends."""
        from agent_otel.record.otel import processor

        global mirror
        self._provider().add_span_processor(added)
        tracer = self._provider().get_tracer(names.SCOPE_NAME, __version__)
        mirror = functools.partial(processor.mirror, tracer)

    def __getattr__(self, name: str) -> Any:
        """The rest of the SDK provider's methods."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._provider(), name)

    def _provider(self) -> Any:
        from agent_otel.record.otel import processor

        with self._lock:
            if self._sdk is None:
                self._sdk = processor.sdk_provider()
            return self._sdk


own = JournalProvider()


def host_tracer() -> trace.Tracer | None:
    """The tracer for our spans, if the host has a provider."""
    if not watch_host():
        return None
    exits.catch_stops()  # Its own exit hook would not run.
    return host.tracer


def watch_host() -> bool:
    """Journal the spans of the host's provider from now on. False if it has none."""
    global _watched
    provider = None if runtime.confine else host.provider()
    if provider is not None and provider is not _watched:
        from agent_otel.record.otel.processor import JournalProcessor

        host.tracer, _watched = provider.get_tracer(names.SCOPE_NAME, __version__), provider
        if add := getattr(provider, "add_span_processor", None):
            add(JournalProcessor(hosted=True))
    return provider is not None


def take_global_slot() -> None:
    """Become the global provider, unless the host has one."""
    if type(trace.get_tracer_provider()) is trace.ProxyTracerProvider:
        host.own_provider = own
        trace.set_tracer_provider(own)
