"""The type of a failure that is no exception, and the normalised class of any failure."""

import re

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
# The exceptions by which frameworks steer a run, and the outcome that each stands for.
CONTROL_FLOW: dict[str, str | None] = {
    "langgraph.errors.GraphInterrupt": "suspended",
    "langgraph.errors.NodeInterrupt": "suspended",
    "langgraph.errors.GraphDrained": "suspended",
    "langgraph.errors.ParentCommand": None,
    "pydantic_ai.exceptions.ApprovalRequired": "suspended",
    "pydantic_ai.exceptions.CallDeferred": "suspended",
    "pydantic_ai.exceptions.SkipToolExecution": None,
    "strands.interrupt.InterruptException": "suspended",
    "workflows.runtime.types.results.WaitingForEvent": "suspended",
}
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
