"""What Claude Code's own spans mean."""

import msgspec

from agent_otel import conventions as names
from agent_otel.runs.formats.claude_code import usage
from agent_otel.runs.formats.stream import decider
from agent_otel.runs.spans import Span, Turn
from agent_otel.semantics.coerce import count, flag, number, text
from agent_otel.semantics.usage import NO_USAGE, Usage, total_usage, usage_without

KINDS = {
    "claude_code.interaction": "interaction",
    "claude_code.llm_request": "model",
    "claude_code.tool": "tool",
    "claude_code.tool.blocked_on_user": "permission_wait",
    "claude_code.tool.execution": "execution",
    "claude_code.hook": "hook",
    "claude_code.compaction": "compaction",
}
TURN = "claude_code.interaction"


def interpret(span: Span) -> None:
    attributes = span.attributes
    get = attributes.get
    span.kind = kind = KINDS[span.name]
    if flag(get("success")) is False:
        span.status = "error"
    if span.status == "error" and names.ERROR_TYPE not in attributes:
        attributes[names.ERROR_TYPE] = text(get("error_class") or get("status_code"))
    if kind == "model":
        plain = usage.of_telemetry(attributes)
        if span.usage is None or span.usage.input_tokens is None:
            span.usage = None if plain == NO_USAGE else plain
        else:
            span.usage = msgspec.structs.replace(span.usage, cost_usd=plain.cost_usd)
        if (attempt := count(get("attempt")) or 1) > 1:
            attributes[names.RETRIES] = attempt - 1
    elif kind == "permission_wait":
        span.permission = {"accept": "allow", "reject": "deny"}.get(str(get("decision")))
        span.permission_by = decider(get("source"))
    elif kind == "execution" and span.status == "error" and span.exit_code is None:
        attributes[names.UNSEEN] = ["exit_codes"]
    elif kind == "hook":
        span.label = text(get("hook_name") or get("hook_event"))
        if count(get("num_blocking")):
            attributes[names.HOOK_BLOCKED] = True
    elif kind == "interaction":
        attributes[names.DURATION_MS] = number(get("interaction.duration_ms"))


def amend_turn(turn: Turn) -> None:
    root = turn.root
    for span, tool in zip(turn.spans, turn.holders, strict=True):
        failed = span.kind == "execution" and span.status == "error"
        if failed and tool and tool.name == "claude_code.tool" and tool.permission != "deny":
            tool.status = "error"
    if root.name == TURN and _ended_on_failed_request(root, turn.spans):
        root.outcome = "failed"
    if any(span.reported_twice for span in turn.spans):
        _prefer_its_calls(turn.spans)


def _ended_on_failed_request(root: Span, spans: list[Span]) -> bool:
    """Claude Code never gives its interaction an error status, even when the API stopped it."""
    steps = [s for s in spans if s.parent_id == root.span_id and s.kind in ("model", "tool")]
    if not steps or steps[-1].kind != "model" or steps[-1].status != "error":
        return False
    return "abort" not in str(steps[-1].attributes.get(names.ERROR_TYPE)).lower()


def _prefer_its_calls(spans: list[Span]) -> None:
    """Our adapter for its SDK reports the same calls beside the client's spans, not above them."""
    ancestors: list[Span] = []
    theirs: dict[Span | None, list[Usage]] = {}
    ours: list[tuple[Span, Span | None]] = []
    for span in spans:
        # The nearest interaction of ours, at each depth.
        above = ancestors[span.depth - 1] if span.depth else span
        is_turn = span.kind == "interaction" and span.name != TURN
        ancestors[span.depth :] = [span if is_turn else above]
        if span.name == "claude_code.llm_request" and span.usage:
            theirs.setdefault(above, []).append(span.usage)
        elif span.reported_twice and span.kind == "model" and span.usage:
            ours.append((span, above))
    totals = {above: total_usage(parts) for above, parts in theirs.items()}
    for span, turn in ours:
        if turn in totals:
            span.kind, span.usage = "detail", usage_without(span.usage or NO_USAGE, totals[turn])
