"""Audit events: log records that say who asked for what, and who allowed it.

Each is journalled at the moment it happens, so a crash loses none.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from agent_otel import conventions as names
from agent_otel.journal.records import STATUS_ERROR, Log
from agent_otel.record import checks, context, runtime
from agent_otel.record.guard import contained, report, wrong
from agent_otel.record.propagation import carriers

if TYPE_CHECKING:
    from agent_otel.record.scope import Scope


def emit(
    scope: Scope, name: str, keys: Iterable[str], more: Mapping[str, Any] | None = None
) -> None:
    """Write an event about `scope`, with those of its attributes that `keys` names."""
    record = scope._record
    chosen = {key: record.attributes[key] for key in keys if key in record.attributes}
    attributes = {**scope._turn.identity, **(more or {}), **chosen}
    event = Log(name, scope._turn.now(), attributes, record.trace_id, record.span_id)
    if name in (names.EVENT_USER_PROMPT, names.EVENT_TOOL_RESULT):
        event.content = record.content
    scope._recorder.sink.write(event)


def result_of(scope: Scope) -> dict[str, Any]:
    """How long an ended span took and, if it finished, whether it succeeded."""
    record = scope._record
    result: dict[str, Any] = {names.DURATION_MS: (record.end - record.start) / 1e6}
    if names.UNFINISHED in record.attributes:
        return {**result, names.UNFINISHED: True}
    return {**result, names.SUCCESS: record.status != STATUS_ERROR}


def note(name: str, labels: Mapping[str, object], *, in_turn: bool = True) -> None:
    """Write an event that has no span of its own, whether or not audit events are exported."""
    try:
        recorder = runtime.recorder()
        if not recorder.enabled:
            return
        event = Log(name, time.time_ns(), {})
        if in_turn and (scope := context.current_scope()):
            event.attributes.update(scope._turn.identity)
            event.trace_id, event.span_id = scope.trace_id, scope.span_id
        elif in_turn and (origin := carriers.of_environment()):
            labels = {
                names.PROMPT_ID: origin.prompt_id,
                names.SESSION_ID: origin.session_id,
                **{key: value for key, value in labels.items() if value is not None},
            }
            event.trace_id, event.span_id = origin.trace_id, origin.span_id
        for key, value in labels.items():
            if value is not None:
                event.attributes[key] = recorder.clean.name(value)
        recorder.sink.write(event)
    except Exception as error:
        report(name, error)


@contained
def review(prompt_id: str, outcome: names.Outcome, reason: str | None = None) -> None:
    """Add a later verdict on a turn, from any process. It stands beside the reported outcome."""
    runtime.recorder()  # Its settings say whether a wrong argument raises.
    if prompt_id is None or prompt_id == "":
        wrong("prompt_id", "the id of a turn")
    elif checks.choice("outcome", outcome, names.OUTCOMES):
        labels = {
            names.PROMPT_ID: prompt_id,
            names.REVIEW_OUTCOME: outcome,
            names.REVIEW_REASON: reason,
        }
        note(names.EVENT_REVIEW, labels, in_turn=False)


@contained
def mcp_connection(
    server: str, status: str, transport: str | None = None, error_type: str | None = None
) -> None:
    """Note that an MCP server is now `connected`, `failed` or `disconnected`."""
    labels = {
        names.MCP_SERVER: server,
        names.MCP_STATUS: status,
        names.TRANSPORT: transport,
        names.ERROR_TYPE: error_type,
    }
    note(names.EVENT_MCP_CONNECTION, labels)


@contained
def permission_mode_changed(before: str | None, after: str, by: str | None = None) -> None:
    """Note that the harness's permission mode changed, and who changed it."""
    labels = {names.MODE_FROM: before, names.MODE_TO: after, names.PERMISSION_BY: by}
    note(names.EVENT_PERMISSION_MODE, labels)
