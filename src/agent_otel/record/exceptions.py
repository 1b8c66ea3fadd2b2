"""What an exception means: its class, where it came from, and whether it is an error."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agent_otel import conventions as names
from agent_otel.record.context import GENERATOR
from agent_otel.semantics.errors import CONTROL_FLOW, error_class

if TYPE_CHECKING:
    from agent_otel.record.scope import Scope


Expected = Mapping[type[BaseException], str | None]


def type_name(kind: type) -> str:
    module = kind.__module__
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"


def exception_class(error: BaseException) -> names.ErrorClass:
    # Provider SDKs keep the HTTP status on the exception. Reading `vars` runs none of its code.
    status = vars(error).get("status_code")
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return error_class(*kinds, str(status) if type(status) is int else "")


def location(error: BaseException) -> dict[str, Any]:
    """Where `error` was raised."""
    last = error.__traceback__
    if last is None:
        return {}
    while last.tb_next is not None:
        last = last.tb_next
    code = last.tb_frame.f_code
    return {
        names.CODE_FILE: code.co_filename,
        names.CODE_LINE: last.tb_lineno or 0,
        names.CODE_FUNCTION: code.co_name,
    }


def came_from_beneath(error: BaseException, scope: Scope) -> bool:
    """Whether `error` has failed a span beneath `scope`. If not, the spans above learn of it."""
    paths, known = list(map(_path, members(error))), scope._raised or ()
    if all(any(mark in known for mark in path) for path in paths):
        return True
    above = scope._parent
    while above is not None:
        above._raised = above._raised or set()
        above._raised.update(path[-1] for path in paths if path)
        above = above._parent
    return False


def _path(error: BaseException) -> list[int]:
    """A mark for the way from where `error` was raised to each frame that it has reached.

    Keeping the exception itself would keep its frames alive, and its `id` is soon used again.
    """
    steps, step = [], error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    marks = [hash(type(error))]
    for depth, step in enumerate(reversed(steps)):
        code = step.tb_frame.f_code
        # `contextlib` takes its generator's frame out of the traceback again.
        if depth == 0 or not code.co_flags & GENERATOR:
            marks.append(hash((marks[-1], id(code), step.tb_lasti)))
    return marks[1:]


def members(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, or else `error` itself."""
    if not any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return [error]
    return [leaf for member in error.exceptions for leaf in members(member)]  # type: ignore[attr-defined]


def message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<{type(error).__name__}>"


def outcome(error: BaseException, expected: Expected) -> str | None:
    """The outcome of a block that `error` left. Only "failed" is an error."""
    for kind in type(error).__mro__:
        if kind in expected:
            return expected[kind]
    for name in map(type_name, type(error).__mro__):
        if name in CONTROL_FLOW:
            return CONTROL_FLOW[name]
    if isinstance(error, SystemExit):
        return "failed" if error.code else None
    if (group := members(error))[0] is not error:
        outcomes = [outcome(member, expected) for member in group]
        return "failed" if "failed" in outcomes else outcomes[0]
    if not isinstance(error, Exception) or type(error).__name__ == "CancelledError":
        return "cancelled"
    return "failed"


def outcome_by_name(name: str, expected: Expected) -> str | None:
    """As `outcome`, for another library's span, which has the name of the exception's class."""
    known: dict[str, str | None] = {
        "asyncio.exceptions.CancelledError": "cancelled",
        **CONTROL_FLOW,
    }
    for kind, stands_for in expected.items():
        kinds = [kind]
        for each in kinds:
            known[type_name(each)] = stands_for
            kinds += each.__subclasses__()
    # Some libraries leave out the module.
    return next((known[key] for key in known if f".{key}".endswith(f".{name}")), "failed")
