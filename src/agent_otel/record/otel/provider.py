"""The global tracer provider that `configure()` installs, so that other libraries' spans are kept.

It imports the SDK only when one of them asks for a tracer.
"""

from __future__ import annotations

import threading
from typing import Any

from opentelemetry import trace

from agent_otel.record.otel import host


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


def take_global_slot() -> None:
    """Become the global provider, unless the host has one."""
    if host.has_no_provider():
        host.own_provider = JournalProvider()
        trace.set_tracer_provider(host.own_provider)
