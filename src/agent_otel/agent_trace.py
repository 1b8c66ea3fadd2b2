"""Everything that a harness calls to record its work.

Each opener works as a `with` or `async with` block, as a decorator, or through `start()` and
`end()`. Each also takes `parent=`, `attributes=` and `retry_of=`. Nothing here raises into the
harness: a wrong argument is logged once and left out, unless `AGENT_OTEL_STRICT=1`.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    cast,
    overload,
)

from agent_otel.export.pipeline import Health
from agent_otel.record import checks, context, runtime
from agent_otel.record.audit_events import mcp_connection, permission_mode_changed, review
from agent_otel.record.context import detached
from agent_otel.record.guard import report
from agent_otel.record.kinds import open_streams
from agent_otel.record.kinds.agents import Interaction, Subagent
from agent_otel.record.kinds.context_assembly import Compaction, ContextAssembly
from agent_otel.record.kinds.decisions import Decision, Evaluation
from agent_otel.record.kinds.model_calls import Model
from agent_otel.record.kinds.noop import NO_SPAN
from agent_otel.record.kinds.steps import Handoff, Skill, Step
from agent_otel.record.kinds.tools import Execution, Hook, PermissionWait, Tool, other_librarys_call
from agent_otel.record.propagation.explicit import bind, carrier, child_env
from agent_otel.record.scope import Scope

if TYPE_CHECKING:
    from typing_extensions import Unpack


__all__ = [
    "Compaction",
    "ContextAssembly",
    "Decision",
    "Evaluation",
    "Execution",
    "Handoff",
    "Hook",
    "Interaction",
    "Model",
    "PermissionWait",
    "Scope",
    "Skill",
    "Step",
    "Subagent",
    "Tool",
    "bind",
    "carrier",
    "child_env",
    "compaction",
    "context_assembly",
    "current",
    "decision",
    "detached",
    "evaluation",
    "execution",
    "flush",
    "handoff",
    "health",
    "hook",
    "interaction",
    "mcp_connection",
    "model",
    "permission_mode_changed",
    "permission_wait",
    "review",
    "skill",
    "step",
    "subagent",
    "tool",
]

_FLUSH_SECONDS = 10.0

_Arguments = ParamSpec("_Arguments")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Handle = TypeVar("_Handle", bound=Scope)
_Handle_co = TypeVar("_Handle_co", bound=Scope, covariant=True)


class _Common(TypedDict, total=False):
    # A handle, or a carrier: `carrier()`'s dict, HTTP headers, MCP's `_meta`, a `traceparent`.
    parent: object
    attributes: Mapping[str, object] | None
    retry_of: Scope | str | None


class _Opener(Protocol[_Arguments, _Handle_co]):
    @overload
    def __call__(self, function: _Function, /) -> _Function: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Handle_co: ...


def _opener(function: Callable[_Arguments, _Handle]) -> _Opener[_Arguments, _Handle]:
    """Tell type checkers that an opener is also a decorator with no parentheses."""
    return cast("_Opener[_Arguments, _Handle]", function)


def _bare(scope: _Handle) -> _Handle:
    """Decorate the opener's first argument, if that can be called. The usual call skips this."""
    first = scope._arguments[0]
    # A class method is not callable, and a mock is no function.
    if not (callable(first) or hasattr(type(first), "__get__")) or checks.is_mock(first):
        return scope
    from agent_otel.record.decorators import function_or_block

    scope._arguments = (None, *scope._arguments[1:])
    return cast(_Handle, function_or_block(first, scope, sys._getframe(2)))


@_opener
def interaction(
    prompt_id: object = None,
    session_id: object = None,
    *,
    user_id: object = None,
    agent: str | None = None,
    prompt: object = None,
    task: str | None = None,
    success_criteria: str | Iterable[str] | None = None,
    risk: str | None = None,
    config: Mapping[str, object] | None = None,
    new_trace: bool = False,
    resume: str | None = None,
    decision: Literal["allow", "deny"] | None = None,
    by: str | None = None,
    **common: Unpack[_Common],
) -> Interaction:
    """One prompt and all the work that it causes: the root of a trace.

    It joins the current span or `TRACEPARENT` if there is one, unless `new_trace` is true.
    Of `prompt`, only the length is recorded by default. `resume` takes what `suspend()` gave,
    with the `decision` that ended the wait, and `by` whom.
    """
    described = (agent, prompt, task, success_criteria, risk, config)
    scope = Interaction(
        (prompt_id, session_id, user_id, *described, new_trace, resume, decision, by), common
    )
    return scope if type(prompt_id) is str else _bare(scope)


@_opener
def model(name: str | None = None, provider: str | None = None, **common: Unpack[_Common]) -> Model:
    """One call to a model."""
    scope = Model((name, provider), common)
    return scope if type(name) is str else _bare(scope)


@_opener
def tool(
    name: str | None = None,
    call_id: str | None = None,
    arguments: object = None,
    keep: str | Iterable[str] | None = None,
    *,
    permission: PermissionWait | Interaction | Literal["allow", "deny"] | None = None,
    **common: Unpack[_Common],
) -> Tool:
    """One tool call, from the model's request to its result.

    Of `arguments`, the names, types and sizes are recorded, and the values named in `keep`.
    `permission` is a decision that was made outside it, such as one wait for several calls.
    """
    scope = Tool((name, call_id, arguments, keep, permission), common)
    return scope if type(name) is str else _bare(scope)


@_opener
def permission_wait(_function: None = None, /, **common: Unpack[_Common]) -> PermissionWait:
    """The time that a tool call waits to be allowed or denied."""
    scope = PermissionWait((_function,), common)
    return scope if _function is None else _bare(scope)


@_opener
def execution(_function: None = None, /, **common: Unpack[_Common]) -> Execution:
    """The time that a tool call runs."""
    scope = Execution((_function,), common)
    return scope if _function is None else _bare(scope)


@_opener
def hook(name: str | None = None, **common: Unpack[_Common]) -> Hook:
    """One run of a hook, such as `pre_tool_use`."""
    scope = Hook((name,), common)
    return scope if type(name) is str else _bare(scope)


@_opener
def subagent(name: str | None = None, **common: Unpack[_Common]) -> Subagent:
    """Work delegated to another agent, which returns with a result."""
    scope = Subagent((name,), common)
    return scope if type(name) is str else _bare(scope)


@_opener
def handoff(to: str | None = None, **common: Unpack[_Common]) -> Handoff:
    """Control passing to another agent."""
    scope = Handoff((to,), common)
    return scope if type(to) is str else _bare(scope)


@_opener
def skill(name: str | None = None, status: str | None = None, **common: Unpack[_Common]) -> Skill:
    """Loading a skill. Its status is `loaded` or `failed`, unless you give a word of your own."""
    scope = Skill((name, status), common)
    return scope if type(name) is str else _bare(scope)


@_opener
def step(name: str | None = None, **common: Unpack[_Common]) -> Step:
    """Any other stretch of work that deserves a name."""
    scope = Step((name,), common)
    return scope if type(name) is str else _bare(scope)


@_opener
def context_assembly(
    required: Iterable[str] | None = None, **common: Unpack[_Common]
) -> ContextAssembly:
    """Choosing what goes into the model's context. `required` names what must get in."""
    scope = ContextAssembly((required,), common)
    return scope if required is None else _bare(scope)


@_opener
def compaction(
    tokens_before: int | None = None, tokens_after: int | None = None, **common: Unpack[_Common]
) -> Compaction:
    """Shrinking the conversation to fit the model's context."""
    scope = Compaction((tokens_before, tokens_after), common)
    return scope if tokens_before is None else _bare(scope)


@_opener
def decision(
    name: str | None = None,
    evidence: Scope | str | Iterable[Scope | str] | None = None,
    **common: Unpack[_Common],
) -> Decision:
    """A choice that the agent makes. `evidence` is the spans, or their ids, that it rests on."""
    scope = Decision((name, evidence), common)
    return scope if type(name) is str else _bare(scope)


@_opener
def evaluation(name: str | None = None, **common: Unpack[_Common]) -> Evaluation:
    """Scoring the agent's work."""
    scope = Evaluation((name,), common)
    return scope if type(name) is str else _bare(scope)


def current() -> Any:
    """The handle of the current span. Outside any, one that is false and records nothing."""
    ambient = context.current()
    try:
        if call := other_librarys_call(ambient):
            return call
    except Exception as error:
        report("current()", error)
    activation = context.activation_of(ambient)
    return (activation and activation.scope) or NO_SPAN


def flush(timeout: float | None = _FLUSH_SECONDS) -> bool:
    """Send what is waiting. True only if, within `timeout` seconds, all of it was accepted."""
    try:
        recorder = runtime.recorder()
        seconds = checks.number("timeout", timeout, 0)
        deadline = time.monotonic() + (_FLUSH_SECONDS if seconds is None else seconds)
        if not recorder.enabled:
            return True
        open_streams.end_abandoned()
        sent = recorder.sink.flush(max(0, deadline - time.monotonic()))
        return recorder.flush_host(max(0, deadline - time.monotonic())) and sent
    except Exception as error:
        report("flush()", error)
        return False


def health() -> Health:
    """How many spans were recorded, sent, are waiting, were rejected or dropped, and why."""
    try:
        recorder = runtime.recorder()
        return recorder.sink.health() if recorder.enabled else Health()
    except Exception as error:
        report("health()", error)
        return Health(last_error=f"the counts could not be read ({type(error).__name__})")
