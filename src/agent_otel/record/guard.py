"""The boundary between our bookkeeping and the harness.

Code behind the guard raises freely. The guard never wraps the body of the caller's block, and
cancellation and Ctrl-C belong to the harness, so they pass through.
"""

from __future__ import annotations

import logging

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
