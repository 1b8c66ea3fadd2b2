"""The boundary between our bookkeeping and the harness.

Code behind the guard raises freely. The guard never wraps the body of the caller's block, and
cancellation and Ctrl-C belong to the harness, so they pass through.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., None])

log = logging.getLogger("agent_otel")

strict = False
_said: set[tuple[str, type[BaseException]]] = set()


class UsageError(ValueError):
    """A wrong argument. Its message is ours and never repeats the value, so it may be logged."""


def report(step: str, error: Exception) -> None:
    """Raise `error` in strict mode. Otherwise log it, once per step and kind of error."""
    if strict:
        raise error
    if (step, type(error)) not in _said:
        _said.add((step, type(error)))
        # Another error's message could quote the harness's data.
        ours = isinstance(error, UsageError) or (type(error) is TypeError and "() " in str(error))
        cause = str(error) if ours else type(error).__name__
        log.warning("agent-otel could not record %s: %s", step, cause)


def wrong(argument: str, expected: str) -> None:
    """Report an argument that is being left out."""
    report(f"`{argument}`", UsageError(f"{argument} must be {expected}"))


def contained(function: Function) -> Function:
    """Keep the errors of `function` with us, a call that does not fit it among them."""

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            function(*args, **kwargs)
        except Exception as error:
            recover(function, args, kwargs, error)

    return cast(Function, guarded)


def recover(
    function: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception
) -> None:
    """Report a call that failed. If it had unknown keywords, make it again without them."""
    report(f"{function.__name__}()", error)
    takes = inspect.getfullargspec(function)
    known = {name: kwargs[name] for name in (*takes.args, *takes.kwonlyargs) if name in kwargs}
    if takes.varkw is None and len(known) < len(kwargs):
        contained(function)(*args, **known)
