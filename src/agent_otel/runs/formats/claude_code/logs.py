"""What Claude Code's log events add to its spans, or stand for when it sent no spans.

Its spans are a beta feature, so many exports hold only log events. Those say when each call
ended and how long it took.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import astuple, replace

from agent_otel import conventions as names
from agent_otel.journal.records import Log
from agent_otel.runs.formats.claude_code.spans import TURN
from agent_otel.runs.formats.claude_code.usage import of_telemetry
from agent_otel.runs.formats.stream import decider, derived_id
from agent_otel.runs.spans import Origin, Span
from agent_otel.semantics.coerce import flag, number, text

PREFIX = "claude_code."
_ORIGIN = Origin("otlp", {"service.name": "claude-code"})


def add_costs(logs: Iterable[Log], spans: Iterable[Span]) -> None:
    """Give model spans the cost that some versions put only on a log event."""
    costs: dict[tuple[object, ...], float] = {}
    for log in logs:
        if log.name == PREFIX + "api_request":
            usage = of_telemetry(log.attributes)
            if usage.cost_usd is not None:
                call = (_session(log), *astuple(usage)[:4])
                costs[call] = usage.cost_usd
    for span in spans if costs else ():
        if span.usage and span.usage.cost_usd is None and span.name.startswith(PREFIX):
            cost = costs.get((span.session_id, *astuple(span.usage)[:4]))
            span.usage = replace(span.usage, cost_usd=cost)


def spans_from(logs: list[Log], spans: list[Span]) -> Iterator[Span]:
    """The turns of each session that is in `logs` and not in `spans`."""
    events = [log for log in logs if log.name.startswith(PREFIX)]
    traced = {span.session_id for span in spans} if events else set()
    prompts: dict[tuple[str | None, str | None], list[Log]] = {}
    for log in sorted(events, key=lambda log: log.time):
        if _session(log) not in traced:
            prompt_id = text(log.attributes.get(names.PROMPT_ID))
            prompts.setdefault((_session(log), prompt_id), []).append(log)
    for (session_id, prompt_id), found in prompts.items():
        trace_id = derived_id(32, session_id, prompt_id)
        times = (found[0].time, found[-1].time)
        root = Span(trace_id, trace_id[:16], None, TURN, *times, "ok", {}, _ORIGIN)
        root.kind, root.label = "interaction", "claude-code"
        root.prompt_id, root.session_id = prompt_id, session_id
        root.attributes[names.TIMING] = "events"
        if calls := [call for log in found if (call := _call(log, root))]:
            yield from (root, *calls)


def _session(log: Log) -> str | None:
    return text(log.attributes.get(names.SESSION_ID))


def _call(log: Log, root: Span) -> Span | None:
    get = log.attributes.get
    event = log.name.removeprefix(PREFIX)
    took = number(get("duration_ms"))
    start = None if took is None else log.time - round(max(took, 0) * 1e6)
    span_id = derived_id(16, log.name, log.time, log.attributes)
    span = Span(root.trace_id, span_id, root.span_id, "", start, log.time, "ok", {}, _ORIGIN)
    if event in ("api_request", "api_error"):
        span.kind, span.model = "model", text(get("model"))
        span.name = f"chat {span.model}" if span.model else "chat"
        if event == "api_error":
            span.status = "error"
        else:
            span.usage = of_telemetry(log.attributes)
    elif event == "tool_result" or (event == "tool_decision" and get("decision") == "reject"):
        span.kind, span.label = "tool", text(get("tool_name")) or "unknown"
        span.name, span.call_id = f"execute_tool {span.label}", text(get("tool_use_id"))
        if event == "tool_decision":
            span.permission, span.permission_by = "deny", decider(get("source"))
        elif get("decision") == "reject" or get("decision_type") == "reject":
            return None  # Older versions report a denial twice.
        elif flag(get("success")) is False:
            span.status = "error"
            span.attributes[names.UNSEEN] = ["exit_codes"]
    else:
        return None
    return span
