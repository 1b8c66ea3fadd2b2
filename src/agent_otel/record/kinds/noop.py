"""Lets a call site use `current()` with no `if`: outside any span, or in one of another kind."""

from typing import Any

from agent_otel.record.guard import UsageError, report
from agent_otel.record.kinds import agents, context_assembly, decisions, model_calls, tools
from agent_otel.record.scope import OFF, Scope

_MODULES = (agents, context_assembly, decisions, model_calls, tools)
# Each public member of any handle, with a kind of handle that has it.
_OWNERS = {
    name: kind
    for module in _MODULES
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Scope)
    for name in dir(kind)
    if not name.startswith("_")
}


class NoSpan:
    """False, and has the methods of every handle, which record nothing."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        if name not in _OWNERS:
            raise AttributeError(name)
        return getattr(_OWNERS[name]((), {}, OFF), name)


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
for _name in _OWNERS.keys() - dir(Scope):
    setattr(Scope, _name, _of_another_kind(_name))
