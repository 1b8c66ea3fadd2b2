"""The global tracer provider: the host's, or ours, which `configure()` installs.

Ours keeps other libraries' spans, and imports the SDK only when one of them asks for a tracer.
"""

import threading
from typing import Any

from opentelemetry import trace

from agent_otel import conventions as names
from agent_otel.process import exits
from agent_otel.record import runtime
from agent_otel.record.otel import host
from agent_otel.version import __version__

_checked: tuple[object, trace.Tracer | None] = (None, None)


class JournalProvider(trace.TracerProvider):
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._sdk: Any = None

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        tracer: trace.Tracer = self._provider().get_tracer(*args, **kwargs)
        return tracer

    def __getattr__(self, name: str) -> Any:
        """The rest of the SDK provider's methods, such as `add_span_processor`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._provider(), name)

    def _provider(self) -> Any:
        from agent_otel.record.otel import processor

        with self._lock:
            if self._sdk is None:
                self._sdk = processor.sdk_provider()
            return self._sdk


def host_tracer() -> trace.Tracer | None:
    """The tracer for our spans, if the host has a provider. We then watch its other spans too."""
    global _checked
    provider = None if runtime.confine else host.provider()
    if provider is None:
        return None
    exits.catch_stops()  # Its own exit hook would not run.
    if provider is not _checked[0]:
        from agent_otel.record.otel.processor import JournalProcessor

        _checked = (provider, provider.get_tracer(names.SCOPE_NAME, __version__))
        if add := getattr(provider, "add_span_processor", None):
            add(JournalProcessor(hosted=True))
    return _checked[1]


def take_global_slot() -> None:
    """Become the global provider, unless the host has one."""
    if type(trace.get_tracer_provider()) is trace.ProxyTracerProvider:
        host.own_provider = JournalProvider()
        trace.set_tracer_provider(host.own_provider)
