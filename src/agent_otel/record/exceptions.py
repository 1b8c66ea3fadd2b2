"""What an exception or an error's name means: its normalised class, and whether it is an error."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from agent_otel import conventions as names

# The first match wins. Each is tried on a name with its punctuation and case removed.
_CLASSES: tuple[tuple[names.ErrorClass, str], ...] = (
    ("timeout", "timeout|timedout|deadline|^408$|^504$"),
    ("rate_limit", "ratelimit|throttl|toomanyrequests|quota|resourceexhausted|^429$"),
    ("context_limit", "contextlength|contextwindow|contextlimit|toolong|toolarge|^413$"),
    ("auth", "^auth|authenticat|autherror|unauthori|credential|apikey|^401$"),
    ("permission", "permission|forbidden|accessdenied|notexecutable|^403$"),
    ("not_found", "notfound|nosuch|^404$"),
    ("conflict", "conflict|exists|^409$"),
    ("unavailable", r"unavailable|overloaded|internalserver|servererror|^5\d\d$"),
    ("network", "connect|network|socket|gaierror|brokenpipe|sslerror|dns"),
    ("cancelled", "cancel|interrupt"),
    ("invalid_output", "decodeerror|parse|invalidoutput|invalidresponse"),
    ("invalid_input", "invalid|validation|badrequest|valueerror|typeerror|^400$|^422$"),
    ("process_exit", "calledprocess|systemexit|nonzeroexit|processexit|signal"),
)
# What a POSIX shell answers when it cannot start a command.
_EXIT_TYPES = {126: "command_not_executable", 127: "command_not_found"}


def error_class(*raw_names: str) -> names.ErrorClass:
    """The class of the first name that says anything."""
    for raw in raw_names:
        word = re.sub("[^a-z0-9]", "", raw.lower())
        for normalised, pattern in _CLASSES:
            if re.search(pattern, word):
                return normalised
    return "unknown"


def exit_type(code: int) -> str:
    return _EXIT_TYPES.get(code, "killed_by_signal" if code < 0 else "nonzero_exit")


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


def message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<{type(error).__name__}>"


def outcome(error: BaseException, expected: Mapping[type[BaseException], str]) -> str | None:
    """The outcome of a block that `error` left. Only "failed" is an error."""
    for kind in type(error).__mro__:
        if kind in expected:
            return expected[kind]
    if isinstance(error, SystemExit):
        return "failed" if error.code else None
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        members = [outcome(member, expected) for member in error.exceptions]  # type: ignore[attr-defined]
        return "failed" if "failed" in members else members[0]
    if not isinstance(error, Exception) or type(error).__name__ == "CancelledError":
        return "cancelled"
    return "failed"
