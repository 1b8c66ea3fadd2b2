"""What the result of one of Claude Code's tool calls says about the call."""

import re
from typing import Any

from agent_otel import conventions as names
from agent_otel.runs.formats.stream import decider, deny, exited, fail, keep
from agent_otel.runs.spans import Span
from agent_otel.semantics.coerce import mapping, mappings, texts

_EXIT_CODE = re.compile(r"(?:Error: )?Exit code:? (-?\d{1,10})\b")
_NOT_GRANTED = re.compile(
    r"Claude requested permissions? to |Permission to use .* denied"
    r"|The user doesn.t want to proceed"
)
_SHELLS = ("Bash", "PowerShell")


def settle(tool: Span, block: dict[str, Any], event: dict[str, Any]) -> None:
    """`is_error` marks failures, denials and interruptions alike. A note tells them apart."""
    said = block.get("content")
    keep(tool, names.TOOL_RESULT, said)
    if "structuredPatch" in (result := mapping(event.get("tool_use_result"))):
        _count_lines(tool, result)
    if "tool_result_meta" not in event and not block.get("is_error"):
        return
    note: dict[str, Any] = {}
    for other in mappings(event.get("tool_result_meta")):
        note = other if other.get("id") == tool.call_id else note
    if permission := mapping(note.get("permission_decision")):
        tool.permission_by = decider(permission.get("source"))
        if permission.get("decision") == "accept":
            tool.permission = "allow"
    if not block.get("is_error") or tool.permission == "deny":
        return
    if not isinstance(said, str):
        said = str(next(iter(mappings(said)), {}).get("text"))
    why_not_run = str(note.get("non_execution_kind"))
    if why_not_run in ("cancelled", "interrupted"):
        tool.outcome = "cancelled"
    elif (
        permission.get("decision") == "reject"
        or why_not_run.startswith(("user-rejected", "permission-", "automode-"))
        or _NOT_GRANTED.match(said)
    ):
        deny(tool)
    else:
        fail(tool, "tool_error")
        if tool.label in _SHELLS and (match := _EXIT_CODE.match(said)):
            exited(tool, int(match[1]))


def _count_lines(tool: Span, result: dict[str, Any]) -> None:
    """Record the size of an edit, from the patch that the client reports."""
    hunks = mappings(result["structuredPatch"])
    marks = [line[:1] for hunk in hunks for line in texts(hunk.get("lines"))]
    added = marks.count("+")
    if result.get("type") == "create" and not hunks:
        added = len(str(result.get("content") or "").splitlines())
    tool.attributes[names.LINES_ADDED] = added
    tool.attributes[names.LINES_REMOVED] = marks.count("-")
