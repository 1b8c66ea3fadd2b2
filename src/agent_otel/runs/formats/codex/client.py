"""Codex, as the registry knows it, and what its own spans mean."""

from collections.abc import Sequence

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.runs.formats import stream
from agent_otel.runs.formats.base import Client, Format, Merger
from agent_otel.runs.formats.codex import events
from agent_otel.runs.formats.stream import decider
from agent_otel.runs.spans import Span
from agent_otel.semantics.coerce import flag, text


class _Merger(Merger):
    """Its own spans show less than its stream, so beside one they count for nothing."""

    _has_stream = False

    def streamed(self, record: records.Start | records.Span) -> Sequence[records.Record]:
        self._has_stream = True
        return [record]

    def exported(self, span: records.Span) -> Sequence[records.Record]:
        if self._has_stream:
            span.attributes[names.KIND] = "other"
            for name in (*names.USAGE.values(), names.UNSEEN):
                span.attributes.pop(name, None)
        return [span]


def _interpret(span: Span) -> None:
    """Codex traces its own functions. A tool call is the span that holds its result event."""
    attributes = span.attributes
    get = attributes.get
    span.prompt_id = text(get("turn.id") or get("turn_id"))
    span.session_id = text(get("conversation.id"))
    if span.name == "session_task.turn":
        span.kind = "interaction"
        span.session_id = text(get("thread.id"))
        attributes[names.CONFIG_PREFIX + "model"] = get("model")
        attributes[names.CONFIG_PREFIX + "effort"] = get("codex.turn.reasoning_effort")
    elif span.name == "try_run_sampling_request" or span.usage:
        span.kind = "model"
    for event in span.events:
        said = event.attributes
        name = said.get("event.name")
        if name == "codex.tool_result":
            span.kind = "tool"
            span.label = text(said.get("tool_name"))
            span.call_id = text(said.get("call_id"))
            if flag(said.get("success")) is False:
                span.status = "error"
            elif not flag(said.get("mcp_tool")):
                # A command that exits with an error is still reported as a success.
                attributes[names.UNSEEN] = ["exit_codes", "failed_tool_calls"]
        elif name == "codex.tool_decision":
            denied = str(said.get("decision")).lower().startswith(("denied", "abort"))
            span.permission = "deny" if denied else "allow"
            span.permission_by = decider(str(said.get("source", "")).lower())


CLIENT = Client(
    events.CodexReader.NAME,
    _interpret,
    events.CodexReader,
    lambda words: "exec" in words and not {"--json", "--experimental-json"}.isdisjoint(words),
    _Merger,
    service="codex",
    label_keys=[
        "app.version",
        "approval_policy",
        "code.module.name",
        "codex.op",
        "codex.turn.reasoning_effort",
        "conversation.id",
        "decision",
        "env",
        "event.kind",
        "event.timestamp",
        "level",
        "mcp_server",
        "mcp_tool",
        "originator",
        "provider_name",
        "reasoning_effort",
        "sandbox_policy",
        "source",
        "success",
        "terminal.type",
        "thread_id",
        "tool_namespace",
        "turn.id",
        "turn_id",
    ],
    usage_keys=tuple(
        (f"codex.usage.{key}",) * key.startswith("reasoning") + (f"codex.turn.token_usage.{key}",)
        for key in events.USAGE_KEYS
    ),
)
FORMAT = Format("`codex exec --json`", events.recognises, stream.read)
SAVED_SESSION = Format(
    "this is a saved Codex session. Record the run with `codex exec --json`.",
    lambda value: value.get("type") == "session_meta",
)
