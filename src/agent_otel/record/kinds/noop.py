"""Lets a call site use `current()` with no `if`: outside any span, or in one of another kind."""

from __future__ import annotations

from typing import Any

from agent_otel.record.guard import UsageError, report
from agent_otel.record.kinds.agents import Interaction
from agent_otel.record.kinds.context_assembly import Compaction, ContextAssembly
from agent_otel.record.kinds.decisions import Decision, Evaluation
from agent_otel.record.kinds.model_calls import Model
from agent_otel.record.kinds.tools import Execution, Hook, PermissionWait, Tool
from agent_otel.record.scope import OFF, Scope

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


class _OfAnotherKind:
    """Stands on every handle for what only some have. `__getattr__` would slow every span."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, scope: Scope | None, owner: type) -> Any:
        name = self._name
        if scope is None:
            raise AttributeError(name)
        report(f"`{name}` on a span ({scope._KIND})", UsageError("only other kinds have that"))
        return getattr(NO_SPAN, name)


for _name in {name for kind in _KINDS for name in dir(kind) if name[0] != "_"} - {*dir(Scope)}:
    setattr(Scope, _name, _OfAnotherKind(_name))
