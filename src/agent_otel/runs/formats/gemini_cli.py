"""Gemini CLI and Qwen Code, which began as one program and share their log events.

Each step is a trace of its own, or has no span at all, so turns are made by the prompt's id. The
log events have all the counts, and the spans stand in only for a session that has none.
"""

import functools
from collections.abc import Iterator
from typing import Final

from agent_otel import conventions as names
from agent_otel.journal.records import Log
from agent_otel.runs.formats.base import Client
from agent_otel.runs.formats.stream import derived_id
from agent_otel.runs.spans import Origin, Span
from agent_otel.semantics import dialects
from agent_otel.semantics.coerce import count, flag, number, text
from agent_otel.semantics.usage import Usage, gemini_counts

_KINDS: Final = {"llm_call": "model", "tool_call": "tool", "agent_call": "agent"}
_COUNTS: Final = ("input", "tool", "cached_content", "output", "thoughts", "total")
_CALLS: Final = ("api_response", "api_error", "tool_call")
# It says "accept" also where its mode asks nobody.
_DECIDERS: Final = {"accept": None, "modify": "user", "reject": "user", "auto_accept": "rule"}
# A command that exits with an error is still reported as a success.
_SHELL: Final = "run_shell_command"
_NOT_OF_A_COMMAND: Final = ["exit_codes", "failed_tool_calls"]
_LABELS: Final = ("decision", "error_type", "function_name", "prompt_id", "response_id", "status")


def _interpret(span: Span) -> None:
    attributes = span.attributes
    usual = dialects.kind_of(span.name, attributes, dialects.keys_among(tuple(attributes)))
    span.kind = _KINDS.get(str(attributes.get(names.OPERATION)), usual)
    span.session_id = span.session_id or text(span.origin.resource.get(names.SESSION_ID))
    # It is not yet the prompt id, which would part the span from the rest of its trace.
    span.label = text(attributes.get("gen_ai.prompt.name")) if span.kind == "model" else None
    if attributes.get(names.TOOL_NAME) == _SHELL:
        attributes[names.UNSEEN] = _NOT_OF_A_COMMAND


def _regroup(client: str, prefix: str, logs: list[Log], spans: list[Span]) -> Iterator[Span]:
    events = sorted((log for log in logs if log.name.startswith(prefix)), key=lambda log: log.time)
    logged = {_session(log) for log in events if log.name == prefix + "api_response"}
    origin = Origin("otlp", {"service.name": client})
    turns: dict[tuple[str | None, str | None], list[Span]] = {}
    for log in events:
        if _session(log) in logged and (event := log.name.removeprefix(prefix)) in _CALLS:
            key = (_session(log), text(log.attributes.get("prompt_id")))
            turns.setdefault(key, []).append(call := _call(event, log, origin))
            call.prompt_id = text(log.attributes.get(names.PROMPT_ID))
            yield call
    traces: dict[str, list[Span]] = {}
    for span in sorted((s for s in spans if s.client == client), key=lambda s: s.start or 0):
        if span.session_id in logged:
            span.kind, span.usage, span.status, span.noted = "other", None, "ok", False
        else:
            traces.setdefault(span.trace_id, []).append(span)
    latest: dict[str | None, str | None] = {}
    for trace in traces.values():
        session = trace[0].session_id
        named = next((span.label for span in trace if span.kind == "model"), None)
        latest[session] = named or latest.get(session)
        if any(span.kind in ("model", "tool") for span in trace):
            turns.setdefault((session, latest[session]), []).extend(trace)
    for (session, prompt), members in turns.items():
        yield _turn(client, session, prompt, members, origin)


def _turn(
    client: str, session: str | None, prompt: str | None, members: list[Span], origin: Origin
) -> Span:
    trace_id = derived_id(32, client, session, prompt)
    start = min(filter(None, (span.start for span in members)), default=None)
    end = max(filter(None, (span.end for span in members)), default=None)
    attributes = {names.TIMING: "events", names.WATCHED: True}
    root = Span(trace_id, trace_id[:16], None, "interaction", start, end, "ok", attributes, origin)
    root.kind, root.label, root.session_id = "interaction", client, session
    # Under `agent-otel run`, its records have the id of that run.
    root.prompt_id = next(filter(None, (span.prompt_id for span in members)), prompt)
    inside = {span.span_id for span in members}
    for span in members:
        span.trace_id, span.session_id, span.prompt_id = trace_id, session, root.prompt_id
        span.parent_id = span.parent_id if span.parent_id in inside else root.span_id
        span.label = None if span.kind == "model" else span.label
    return root


def _session(log: Log) -> str | None:
    return text(log.attributes.get(names.SESSION_ID))


def _call(event: str, log: Log, origin: Origin) -> Span:
    get = log.attributes.get
    took = number(get("duration_ms"))
    start = None if took is None else log.time - round(max(took, 0) * 1e6)
    span_id = derived_id(16, log.name, log.time, log.attributes)
    span = Span("", span_id, None, "", start, log.time, "ok", {}, origin)
    if event == "tool_call":
        _describe_tool(span, log)
    else:
        span.kind, span.model, span.call_id = "model", text(get("model")), text(get("response_id"))
        span.name = f"chat {span.model}" if span.model else "chat"
        span.status = "error" if event == "api_error" else "ok"
        if event == "api_response":
            span.usage = Usage(**gemini_counts(*(count(get(f"{c}_token_count")) for c in _COUNTS)))
    if span.status == "error" and (cause := text(get("error_type"))):
        span.attributes[names.ERROR_TYPE] = cause
    return span


def _describe_tool(span: Span, log: Log) -> None:
    get = log.attributes.get
    span.kind, span.label = "tool", text(get("function_name")) or "unknown"
    span.name, decision = f"execute_tool {span.label}", str(get("decision"))
    if decision in _DECIDERS:
        span.permission = "deny" if decision == "reject" else "allow"
        span.permission_by = _DECIDERS[decision]
    if decision == "reject":
        return
    if get("status") == "cancelled":
        span.outcome = "cancelled"
    elif flag(get("success")) is False:
        span.status = "error"
    elif span.label == _SHELL:
        span.attributes[names.UNSEEN] = _NOT_OF_A_COMMAND


CLIENTS: Final = tuple(
    Client(
        name,
        _interpret,
        service=name,
        label_keys=_LABELS,
        log_prefix=prefix,
        regroup=functools.partial(_regroup, name, prefix),
    )
    for name, prefix in (("gemini-cli", "gemini_cli."), ("qwen-code", "qwen-code."))
)
