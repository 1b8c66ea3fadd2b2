"""`configure()`: settings given in code, which win over the environment."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from agent_otel.record import runtime
from agent_otel.record.otel import provider
from agent_otel.record.propagation import stdlib
from agent_otel.settings.loading import load
from agent_otel.settings.options import Options

if TYPE_CHECKING:
    from typing_extensions import Unpack


def configure(**options: Unpack[Options]) -> None:
    """Set options in code. This is optional, and a wrong option raises.

    Each call starts again from the environment. It also takes OpenTelemetry's global provider
    slot if that is free, so that other libraries' spans land in the same journal and trace.
    """
    settings = load({**os.environ, **runtime.inherited_variables}, **options)
    if runtime.confine is not None:
        settings = runtime.confine(settings)
    runtime.options = dict(options)
    previous = runtime.activate(runtime.Recorder(settings))
    if previous is not None:
        previous.retire()
    if not settings.disabled:
        provider.take_global_slot()
        stdlib.install()
