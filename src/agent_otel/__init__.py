"""OpenTelemetry traces for AI agent harnesses.

    from agent_otel import agent_trace

    with agent_trace.interaction(prompt_id):
        ...

Importing this package starts no thread, touches no file and installs no hook or provider.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from agent_otel.version import __version__

if TYPE_CHECKING:
    from agent_otel import agent_trace
    from agent_otel.record.configuration import configure

__all__ = ["__version__", "agent_trace", "configure"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that the reading commands do not pay for the recorder.
        if name == "agent_trace":
            return importlib.import_module("agent_otel.agent_trace")
        if name == "configure":
            return importlib.import_module("agent_otel.record.configuration").configure
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
