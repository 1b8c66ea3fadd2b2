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
_COMMON = frozenset(dir(Scope))


def _has(kind: type, name: str) -> bool:
    return name in _COMMON or getattr(kind, name, None) is not getattr(Scope, name, None)


class NoSpan:
    """False, and has the methods of every handle, which record nothing."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        for kind in _KINDS:
            if not name.startswith("_") and _has(kind, name):
                return getattr(kind((), {}, OFF), name)
        raise AttributeError(name)


NO_SPAN = NoSpan()


def _of_another_kind(name: str) -> Any:
    """What a handle has in place of a member that only other kinds have. Only a call is wrong."""
    if not callable(getattr(NO_SPAN, name)):
        return property(lambda scope: getattr(NO_SPAN, name))

    def method(scope: Scope, /, *args: Any, **kwargs: Any) -> Any:
        report(f"`{name}` on a span ({scope._KIND})", UsageError("only other kinds have that"))
        return getattr(NO_SPAN, name)(*args, **kwargs)

    return method


# A `__getattr__` would slow every attribute of every span.
for _name in {name for kind in _KINDS for name in dir(kind) if name[0] != "_"} - _COMMON:
    setattr(Scope, _name, _of_another_kind(_name))
