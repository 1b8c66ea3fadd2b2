"""A span's attributes under our own names, so that what was worked out survives being written."""

from __future__ import annotations

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.runs import dialects
from agent_otel.runs.builder import LABEL_KEYS
from agent_otel.runs.spans import Span, usage_attributes

_REPLACED = dialects.USAGE_KEYS | set(names.SHADOWED_USAGE.values())
_OPERATIONS = {
    "model": "chat",
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "interaction": "invoke_agent",
}


def attributes_of(span: Span) -> Attributes:
    """Usage is only where it is counted, so a backend that adds up all spans is right."""
    attributes = {key: value for key, value in span.attributes.items() if key not in _REPLACED}
    is_tool = span.kind == "tool"
    columns = {
        names.KIND: span.kind,
        names.OPERATION: attributes.get(names.OPERATION) or _OPERATIONS.get(span.kind),
        names.PROMPT_ID: span.prompt_id,
        names.SESSION_ID: span.session_id,
        names.TOOL_NAME if is_tool else LABEL_KEYS.get(span.kind, names.NAME): span.label,
        names.TOOL_CALL_ID if is_tool else names.RESPONSE_ID: span.call_id,
        names.PROVIDER: span.provider,
        names.EXIT_CODE: span.exit_code,
        names.OUTCOME: span.outcome,
        names.PERMISSION_DECISION: span.permission,
        names.PERMISSION_BY: span.permission_by,
        names.SYNTHETIC: span.origin.synthetic or None,
        names.UNFINISHED: True if span.state != "ended" else None,
    }
    if names.RESPONSE_MODEL not in attributes:
        columns[names.REQUEST_MODEL] = span.model
    if span.exit_code is None:
        attributes.pop(names.EXIT_CODE, None)
    attributes.update((key, value) for key, value in columns.items() if value is not None)
    return {**attributes, **usage_attributes(span.usage)} if span.usage else attributes
