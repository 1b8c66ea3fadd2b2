"""Claude Code, as the registry knows it."""

from agent_otel.runs.formats import stream
from agent_otel.runs.formats.base import Client, Format
from agent_otel.runs.formats.claude_code import events, logs, merge, spans, tracing

CLIENT = Client(
    events.ClaudeReader.NAME,
    spans.interpret,
    events.ClaudeReader,
    lambda words: any(word.endswith("stream-json") for word in words),
    merge.ClaudeMerger,
    switches={**tracing.SWITCHES, "CLAUDE_CODE_PROPAGATE_TRACEPARENT": "1"},
    span_names=spans.KINDS,
    label_keys=[
        "agent_id",
        "bash_command_class",
        "cache_ttl",
        "decision",
        "decision_source",
        "effort",
        "error_class",
        "event.timestamp",
        "hook_event",
        "hook_name",
        "llm_request.context",
        "parent_agent_id",
        "query_source_safe",
        "request_id",
        "skill_name",
        "source",
        "span.type",
        "speed",
        "status_code",
        "stop_reason",
        "subagent_type",
        "success",
        "terminal.type",
        "tool_name_safe",
        "type",
        "num_blocking",
        "attempt",
        "app.version",
    ],
    amend_turn=spans.amend_turn,
    log_prefix=logs.PREFIX,
    spans_from_logs=logs.spans_from,
    amend_from_logs=logs.add_costs,
)
FORMAT = Format("Claude Code's stream-json", events.recognises, stream.read)
IMITATION = Format(
    "this resembles Claude Code's stream, but another program wrote it.", events.is_imitation
)
SAVED_SESSION = Format(
    "this is a saved Claude Code session, which has no results or totals."
    " Record the run with `claude -p --output-format stream-json --verbose`.",
    lambda value: "parentUuid" in value,
)
