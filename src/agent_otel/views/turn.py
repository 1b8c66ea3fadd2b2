"""One turn for a reader: what it was, its tree, where the time went and what to look at."""

from collections.abc import Collection
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.notices import counted
from agent_otel.runs.audit import has_unestimated_calls, has_unpriced_calls
from agent_otel.runs.facts import Facts, error_type, facts_of
from agent_otel.runs.findings import Finding, findings_of
from agent_otel.runs.formats import registry
from agent_otel.runs.spans import Span, Turn
from agent_otel.runs.timing import TimeSplit
from agent_otel.semantics.usage import NO_USAGE, Usage
from agent_otel.views import span_labels
from agent_otel.views.lines import Line, Piece, flowed, labelled, plain
from agent_otel.views.text import NARROWEST, duration, moment, money, number, safe
from agent_otel.views.tree import tree

_FINDINGS_SHOWN = 20
_LONGEST = 600
_TIMINGS = {
    "arrival": "times are when the events arrived",
    "events": "times are those of the events around each call",
}


def tree_lines(
    turn: Turn, *, width: int = 80, limit: int | None = None, content: bool = False
) -> list[str]:
    """The tree alone, as at most `limit` lines of plain text, each at most `width` cells wide."""
    lines = tree(turn, max(width, NARROWEST), limit, flagged=(), content=content, unfold="")
    return list(map(plain, lines))


def turn_lines(
    turn: Turn, *, width: int = 80, limit: int | None = None, content: bool = False
) -> list[str]:
    """All that `agent-otel show` prints, as plain text. `limit` is on the tree's lines."""
    return list(map(plain, styled(turn, max(width, NARROWEST), limit, content=content)))


def turn_data(turn: Turn, *, content: bool = False) -> dict[str, Any]:
    """All that `agent-otel show --json` prints."""
    noted = span_labels.Notes(turn)
    return {
        "turn": msgspec.to_builtins(facts_of(turn)),
        "spans": [_span_data(span, noted, content) for span in turn.spans],
        "findings": msgspec.to_builtins(findings_of(turn)),
    }


def styled(
    turn: Turn, width: int, limit: int | None, *, content: bool, unfold: str = ""
) -> list[Line]:
    facts, findings = facts_of(turn), findings_of(turn)
    flagged = {span_id for finding in findings for span_id in finding.span_ids}
    lines = flowed([Piece(span_labels.title(turn.root), "title"), *standing(turn)], width)
    lines += flowed((Piece(said, "quiet") for said in about(turn, facts)), width)
    lines += [[], *tree(turn, width, limit, flagged=flagged, content=content, unfold=unfold), []]
    totals = {
        "Time": _time(turn, facts),
        "Tokens": _usage_words(turn, facts),
        "Calls": calls(facts),
    }
    for label, said in totals.items():
        lines += labelled(Piece(label.ljust(8), "title"), said, width)
    if advice := how_to_see(facts.unseen, [facts.source]):
        lines += labelled(Piece(" " * 8), [Piece(advice, "quiet")], width)
    return lines + _findings(findings, width)


def standing(turn: Turn) -> list[Piece]:
    """How the turn ended, and what a later review made of it."""
    said = [span_labels.outcome(turn.standing)]
    if turn.review:
        word = span_labels.outcome(turn.review.outcome)
        reason = f" ({safe(turn.review.reason, _LONGEST)})" if turn.review.reason else ""
        said.append(Piece(f"reviewed as {word.text}{reason}", word.tone))
    return said


def about(turn: Turn, facts: Facts) -> list[str]:
    said = [f"{'prompt' if facts.prompt_id else 'trace'} {safe(turn.id, _LONGEST)}"]
    if facts.start is not None:
        said.append(moment(facts.start))
    if facts.task:
        said.append(f"task {safe(facts.task, _LONGEST)}")
    if facts.risk:
        said.append(f"{safe(facts.risk, _LONGEST)} risk")
    said += span_labels.pairs(facts.config)
    if facts.success_criteria:
        said.append("success: " + safe("; ".join(facts.success_criteria), _LONGEST))
    if facts.source != "journal":
        said.append(f"read as {facts.source}")
    if turn.wrapper and turn.wrapper.status == "error":
        said.append(f"the command around it failed ({safe(error_type(turn.wrapper), _LONGEST)})")
    return said + ["synthetic"] * facts.synthetic


def turn_time(turn: Turn) -> str | None:
    suffix = {"running": " so far", "unfinished": " at least"}.get(turn.state, "")
    return None if turn.duration_ms is None else duration(turn.duration_ms) + suffix


def time_shares(split: TimeSplit) -> list[tuple[Piece, float]]:
    """Each part of the time that was seen, in words and as a share. Empty if "other" is all."""
    named = (
        ("model", "model", split.model_ms),
        ("tools", "tool", split.tool_ms),
        ("waiting for permission", "wait", split.permission_wait_ms),
        ("other", "other", split.other_ms or None),
    )
    parts = [(name, group, spent) for name, group, spent in named if spent is not None]
    whole = sum(spent for _, _, spent in parts)
    if not whole or parts[0][1] == "other":
        return []
    return [
        (Piece(f"{name} {duration(spent)} ({spent / whole:.0%})", group), spent / whole)
        for name, group, spent in parts
    ]


def timing_caveats(turn: Turn) -> list[str]:
    timings = {str(span.attributes.get(names.TIMING)) for span in turn.spans}
    return [said for timing, said in _TIMINGS.items() if timing in timings]


def token_words(usage: Usage) -> list[Piece]:
    def with_parts(total: int | None, way: str, **parts: int | None) -> list[Piece]:
        within = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in parts.items() if n)
        said = f"{number(total)} {way}" + (f" ({within})" if within else "")
        return [] if total is None else [Piece(said)]

    return with_parts(
        usage.input_tokens,
        "in",
        cached=usage.cache_read_tokens,
        cache_write=usage.cache_write_tokens,
    ) + with_parts(usage.output_tokens, "out", reasoning=usage.reasoning_tokens)


def cost_words(turn: Turn, facts: Facts) -> list[Piece]:
    reported, estimate = facts.usage.cost_usd, facts.estimated_cost_usd
    said = [] if reported is None else [money(reported)]
    if estimate is not None:
        said.append(f"{'about' if reported is None else 'and about'} {money(estimate)} (estimated)")
    if said and (has_unpriced_calls if estimate is None else has_unestimated_calls)(turn):
        said[-1] += ", and more not reported"
    return list(map(Piece, said))


def _usage_words(turn: Turn, facts: Facts) -> list[Piece]:
    said = token_words(facts.usage)
    unknown = Piece("cost not reported" if said else "not reported", "quiet")
    return said + (cost_words(turn, facts) or [unknown])


def how_to_see(unseen: Collection[str], sources: Collection[str]) -> str | None:
    """What would show the calls that were not observed."""
    wraps = {"model_calls": "agent_trace.model()", "tool_calls": "agent_trace.tool()"}
    if not (needed := {count: wrap for count, wrap in wraps.items() if count in unseen}):
        return None
    calls = " and ".join(needed).replace("_", " ")
    if all(source in registry.CLIENTS for source in sources):
        return f"To see its {calls}, turn on the client's own OpenTelemetry export."
    wrapping = " and ".join(needed.values())
    return f"To see its {calls}, call agent_otel.instrument(), or wrap them in {wrapping}."


def calls(facts: Facts) -> list[Piece]:
    said = []
    for noun, amount in (("model call", facts.model_calls), ("tool call", facts.tool_calls)):
        if amount is None:
            said.append(Piece(f"{noun}s not observed", "warn"))
        elif f"{noun.replace(' ', '_')}s" in facts.unseen:
            said.append(Piece(f"at least {counted(amount, noun)}, the rest not observed", "warn"))
        else:
            said.append(Piece(counted(amount, noun)))
    if "failed_tool_calls" in facts.unseen and "tool_calls" not in facts.unseen:
        said.append(Piece("failed commands not observed", "warn"))
    troubles = (
        (facts.failed_tool_calls, "failed", "bad"),
        (facts.denied_tool_calls, "denied", "warn"),
        (facts.cut_short_calls, "cut short", "warn"),
        (facts.retries, "retry" if facts.retries == 1 else "retries", "warn"),
    )
    return said + [Piece(f"{count:,} {word}", tone) for count, word, tone in troubles if count]


def _time(turn: Turn, facts: Facts) -> list[Piece]:
    whole = turn_time(turn)
    if whole is None:
        return [Piece("this source has no times", "quiet")]
    said = [Piece(whole), *(piece for piece, _ in time_shares(facts.time))]
    return said + [Piece(caveat, "quiet") for caveat in timing_caveats(turn)]


def _findings(findings: list[Finding], width: int) -> list[Line]:
    lines: list[Line] = [[], [Piece("Findings", "title")]] if findings else []
    for finding in findings[:_FINDINGS_SHOWN]:
        said = Piece(safe(finding.message, _LONGEST))
        lines += labelled(Piece("! ", "warn"), [said], width)
    if (more := len(findings) - _FINDINGS_SHOWN) > 0:
        lines += flowed(
            [Piece(f"and {more:,} more, which `agent-otel audit` lists", "quiet")], width
        )
    return lines


def _span_data(span: Span, noted: span_labels.Notes, content: bool) -> dict[str, Any]:
    columns = (
        "trace_id span_id parent_id depth name kind label status state start end duration_ms"
        " model exit_code outcome permission permission_by attributes"
    )
    data = {column: getattr(span, column) for column in columns.split()}
    data["usage"] = msgspec.to_builtins(span.usage or NO_USAGE)
    data["estimated_cost_usd"] = span.estimated_cost_usd
    data["events"] = msgspec.to_builtins(span.events)
    data["notes"] = [note.text for note in noted.of(span)]
    if content:
        data["content"] = span.content
    return data
