"""What `current()` gives outside any span, so that call sites need no `if`."""

from __future__ import annotations

from typing import Any

from agent_otel.record.agents import Interaction
from agent_otel.record.assembly import Compaction, ContextAssembly
from agent_otel.record.judgements import Decision, Evaluation
from agent_otel.record.model import Model
from agent_otel.record.scope import OFF
from agent_otel.record.tools import Execution, Hook, PermissionWait, Tool

_KINDS = (
    Interaction,
    Model,
    Tool,
    PermissionWait,
    Execution,
    Hook,
    ContextAssembly,
    Compaction,
    Decision,
    Evaluation,
)


class NoSpan:
    """False, and has the methods of every handle, which record nothing."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        for kind in _KINDS:
            if not name.startswith("_") and hasattr(kind, name):
                return getattr(kind((), {}, OFF), name)
        raise AttributeError(name)


NO_SPAN = NoSpan()
