"""Between a span's attributes and its columns, for our own names and other libraries'.

A span from a file and the same span in the journal both come through here.
"""

from typing import Final

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.runs.formats.base import Client
from agent_otel.runs.spans import Span
from agent_otel.semantics import dialects, json_attributes
from agent_otel.semantics.coerce import count, identifier, integer, text
from agent_otel.semantics.errors import exit_type
from agent_otel.semantics.usage import (
    DUPLICATE_KEYS,
    STANDARD_KEYS,
    usage_attributes,
    usage_of,
)

_DUPLICATE_KEYS = frozenset(DUPLICATE_KEYS)
_USAGE_KEYS = _DUPLICATE_KEYS.union(STANDARD_KEYS)
_REPLACED = dialects.USAGE_KEYS | _DUPLICATE_KEYS

LABEL_KEYS: Final = {
    "interaction": names.AGENT_NAME,
    "subagent": names.AGENT_NAME,
    "agent": names.AGENT_NAME,
    "handoff": names.HANDOFF_TARGET,
    "skill": names.SKILL_NAME,
    "evaluation": names.EVALUATION_NAME,
}


def read_ours(span: Span) -> None:
    """Fill the columns of a span that uses our own names."""
    attributes = span.attributes
    get = attributes.get
    span.kind = kind = text(attributes[names.KIND]) or "other"
    span.prompt_id = text(get(names.PROMPT_ID))
    span.session_id = text(get(names.SESSION_ID))
    if kind == "tool":
        span.label = text(get(names.TOOL_NAME))
        span.call_id = identifier(get(names.TOOL_CALL_ID))
    elif kind in ("model", "usage"):
        span.model = text(get(names.RESPONSE_MODEL) or get(names.REQUEST_MODEL))
        span.provider = text(get(names.PROVIDER))
        _read_call(span)
    elif kind not in ("execution", "permission_wait"):
        span.label = text(get(LABEL_KEYS.get(kind, names.NAME)) or get(names.NAME))
    if not _USAGE_KEYS.isdisjoint(attributes):
        span.usage = usage_of(attributes)
        span.reported_twice = not _DUPLICATE_KEYS.isdisjoint(attributes)
    if names.EXIT_CODE in attributes:
        span.exit_code = integer(attributes[names.EXIT_CODE])
    if names.OUTCOME in attributes:
        span.outcome = text(attributes[names.OUTCOME])
    if names.PERMISSION_DECISION in attributes:
        span.permission = text(attributes[names.PERMISSION_DECISION])
        span.permission_by = text(get(names.PERMISSION_BY))


def interpret(span: Span, client: Client | None) -> None:
    """Fill the columns of a span that does not state `agent_otel.kind`."""
    attributes = span.attributes
    get = attributes.get
    more_keys = client.usage_keys if client else ()
    keys = dialects.keys_among(tuple(attributes), more_keys)
    if keys.has_json:
        attributes.update(json_attributes.read(attributes))
        keys = dialects.keys_among(tuple(attributes), more_keys)
    if names.PROMPT_ID in attributes:
        span.prompt_id = text(attributes[names.PROMPT_ID])
    if session_id := get(names.SESSION_ID) or get(names.CONVERSATION_ID):
        span.session_id = text(session_id)
    if keys.usage:
        # What our own recorder has sent on, it has put right already.
        is_raw = span.origin.resource.get("telemetry.sdk.name") != "agent-otel"
        library = span.origin.scope[0] if span.origin.scope and is_raw else ""
        span.usage = dialects.usage_in(attributes, keys.usage, library)
    if not _DUPLICATE_KEYS.isdisjoint(attributes):
        span.usage, span.reported_twice = usage_of(attributes), True
    if names.EXIT_CODE in attributes:
        span.exit_code = integer(attributes[names.EXIT_CODE])

    if client is None:
        span.kind = dialects.kind_of(span.name, attributes, keys, failed=span.status == "error")
    else:
        client.interpret(span)
        span.attributes = {key: value for key, value in attributes.items() if value is not None}

    kind = span.kind
    if kind == "detail" and get("logfire.span_type") == "pending_span":
        span.usage = None
    if kind == "model" or span.usage:
        span.model = text(get(keys.model))
        span.provider = text(get(keys.provider))
        _read_call(span)
        if requested := dialects.tool_calls_among(tuple(attributes)):  # Those keys are content.
            span.tools_requested = span.attributes[names.TOOL_CALLS_REQUESTED] = requested
    if kind == "tool":
        span.label = span.label or dialects.tool_name(span.name, attributes, keys)
        span.call_id = span.call_id or identifier(get(keys.call_id))
        if found := dialects.tool_arguments(attributes, keys):
            span.arguments_hash = hash(found)
        # What our recorder added to the span, or the same from the library's own attributes.
        if said := dialects.held_back(attributes):
            span.attributes = attributes = {**attributes, **said}
        if names.PERMISSION_DECISION in attributes or names.OUTCOME in attributes:
            span.permission = text(attributes.get(names.PERMISSION_DECISION))
            span.permission_by = text(attributes.get(names.PERMISSION_BY))
            span.outcome = text(attributes.get(names.OUTCOME))
        span.exit_code = integer(get(keys.exit_code))
        if span.permission == "deny" or span.outcome == "suspended":
            span.status = "ok"
        elif dialects.tool_failed(attributes, keys, span.events):
            span.status = "error"
    elif kind == "agent":
        span.label = text(get(keys.agent))
        span.outcome = span.outcome or text(get(names.OUTCOME))
    elif kind == "step":
        span.label = span.name
    if kind in ("model", "tool") and (names.OUTCOME in attributes or span.status == "error"):
        _read_cancellation(span)


def _read_cancellation(span: Span) -> None:
    """Most libraries give an error status to a call that was cancelled."""
    cause = _exception(span) or span.attributes.get(names.ERROR_TYPE)
    is_cancelled = str(cause).rpartition(".")[2] in ("CancelledError", "KeyboardInterrupt")
    if is_cancelled or span.attributes.get(names.OUTCOME) == "cancelled":
        span.status, span.outcome = "ok", "cancelled"


def _exception(span: Span) -> str | None:
    raised = (event for event in reversed(span.events) if event.name == names.EVENT_EXCEPTION)
    return next((text(each.attributes.get(names.EXCEPTION_TYPE)) for each in raised), None)


def _read_call(span: Span) -> None:
    get = span.attributes.get
    span.call_id = identifier(get(names.RESPONSE_ID))
    span.requested_model = text(get(names.REQUEST_MODEL))
    span.one_hour_writes = count(get(names.CACHE_WRITE_1H))
    span.tools_requested = dialects.tools_requested(span.attributes)


def read_failure(span: Span) -> None:
    """Give a failed span of any source the error type that our recorder would."""
    span.exception = _exception(span)
    if cause := span.exception or (span.exit_code and exit_type(span.exit_code)):
        span.attributes.setdefault(names.ERROR_TYPE, cause)


def attributes_of(span: Span, client: Client | None = None) -> Attributes:
    """A span's attributes under our own names, so that its columns survive being written.

    Usage is only where it is counted, so a backend that adds up all spans is right.
    """
    replaced = _REPLACED.union(*client.usage_keys) if client else _REPLACED
    attributes = {key: value for key, value in span.attributes.items() if key not in replaced}
    is_tool = span.kind == "tool"
    columns = {
        names.KIND: span.kind,
        names.OPERATION: attributes.get(names.OPERATION) or dialects.OPERATION_OF.get(span.kind),
        names.PROMPT_ID: span.prompt_id,
        names.SESSION_ID: span.session_id,
        names.TOOL_NAME if is_tool else LABEL_KEYS.get(span.kind, names.NAME): span.label,
        names.TOOL_CALL_ID if is_tool else names.RESPONSE_ID: span.call_id,
        names.PROVIDER: span.provider,
        names.CACHE_WRITE_1H: span.one_hour_writes or None,
        names.TOOL_CALLS_REQUESTED: span.tools_requested or None,
        names.WATCHED: True if client and span.kind == "interaction" else None,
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
