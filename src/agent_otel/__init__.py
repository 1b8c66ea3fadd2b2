"""OpenTelemetry traces for AI agent harnesses.

    import agent_otel
    from agent_otel import agent_trace

    agent_otel.instrument()  # Every SDK and framework that we know.

    with agent_trace.interaction(prompt_id):  # Or a loop of your own.
        ...
Importing this package starts no thread, touches no file and installs no hook or provider.
"""

from __future__ import annotations

import importlib

from agent_otel.version import __version__

TYPE_CHECKING = False  # Importing `typing` would be most of what `instrument()` costs.
if TYPE_CHECKING:
    from typing import Any

    from agent_otel import agent_trace
    from agent_otel.integrations.registry import instrument, uninstrument
    from agent_otel.record.configuration import configure
    from agent_otel.runs.index.turns import read
__all__ = ["__version__", "agent_trace", "configure", "instrument", "read", "uninstrument"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that the reading commands do not pay for the recorder.
        if name == "agent_trace":
            return importlib.import_module("agent_otel.agent_trace")
        if name == "configure":
            return importlib.import_module("agent_otel.record.configuration").configure
        if name == "read":
            return importlib.import_module("agent_otel.runs.index.turns").read
        if name in ("instrument", "uninstrument"):
            return getattr(importlib.import_module("agent_otel.integrations.registry"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
