"""Draws an audit in the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from agent_otel.notices import counted, listed
from agent_otel.runs.audit import Audit
from agent_otel.runs.facts import ToolCounts, Totals
from agent_otel.views.lines import Line, Piece, labelled
from agent_otel.views.text import duration, money, number, safe
from agent_otel.views.turn import how_to_see, token_words

_LABEL_WIDTH = 14
_ITEMS_SHOWN = 12
_FINDINGS_SHOWN = 20
_SPANS_SHOWN = 4
_LONGEST_ITEM = 100
_LONGEST = 2000


def audit_lines(audit: Audit, width: int) -> Iterator[Line]:
    totals = audit.totals
    amounts = f"{counted(audit.turns, 'turn')}, {counted(totals.spans, 'span')}"
    origin = f" from {', '.join(audit.sources)}" if audit.sources else ""
    yield [Piece(amounts + origin + (" (synthetic)" if totals.synthetic else ""), "title")]
    yield []
    for label, value in _rows(audit):
        if value:
            yield from _beside(label.ljust(_LABEL_WIDTH), value, width)
    yield []
    yield from _findings(audit, width)


def _findings(audit: Audit, width: int) -> Iterator[Line]:
    findings = audit.findings
    yield [Piece(counted(len(findings), "finding") if findings else "No findings.", "title")]
    if earlier := max(0, len(findings) - _FINDINGS_SHOWN):
        yield from _beside("  ", _tally(audit.finding_counts), width)
        yield from _beside(
            "  ", f"The latest {_FINDINGS_SHOWN} follow; --json has them all.", width
        )
    for finding in findings[earlier:]:
        yield []
        yield [Piece(f"  {finding.code}", "warn")]
        yield from _beside("    ", finding.message, width)
        where = f"turn {finding.turn}, spans {_some(finding.span_ids, _SPANS_SHOWN)}"
        yield from _beside("    ", where, width, "quiet")


def _beside(label: str, text: str, width: int, tone: str = "") -> list[Line]:
    return labelled(Piece(label, "quiet"), [Piece(safe(text, _LONGEST), tone)], width)


def _rows(audit: Audit) -> Iterator[tuple[str, str]]:
    totals = audit.totals
    yield "Result", _result(audit)
    yield "Time", _time(totals)
    yield "Tokens", ", ".join(piece.text for piece in token_words(totals.usage))
    yield "Cost", _cost(audit)
    settings = (f"{key}={'|'.join(map(str, seen[:4]))}" for key, seen in audit.config.items())
    yield "Config", _some(settings)
    yield "Spans", _tally(totals.kinds)
    yield "Model calls", _observed(audit, "model_calls", number(totals.model_calls))
    overall = (totals.tool_calls, totals.failed_tool_calls, totals.denied_tool_calls)
    yield (
        "Tool calls",
        _observed(audit, "tool_calls", _calls(ToolCounts(*(n or 0 for n in overall)))),
    )
    yield "Cut short", counted(totals.cut_short_calls, "call") if totals.cut_short_calls else ""
    yield "", how_to_see(totals.unseen, audit.sources) or ""
    busiest = sorted(totals.tools.items(), key=lambda item: -item[1].calls)
    yield "Tools", _some(f"{name} {_calls(counts)}" for name, counts in busiest)
    yield "Exit codes", listed([*map(str, totals.exit_codes or ())], _ITEMS_SHOWN)
    yield "Errors", _tally(totals.errors)
    decisions = totals.permissions.items()
    yield "Permissions", "; ".join(f"{word}: {_tally(by)}" for word, by in decisions)
    yield "Skills", _some(f"{name} ({_tally(states)})" for name, states in totals.skills.items())
    if totals.lines_added is not None or totals.lines_removed is not None:
        yield "Edited lines", f"+{number(totals.lines_added)} -{number(totals.lines_removed)}"
    others = {
        "messages": totals.messages,
        "retries": totals.retries,
        "handoffs": totals.handoffs,
        "hooks": totals.hooks,
        "blocked by a hook": totals.blocked_hooks,
        "compactions": totals.compactions,
    }
    yield "Also", ", ".join(f"{name} {amount:,}" for name, amount in others.items() if amount)
    words = (name.removesuffix("_ms").removesuffix("_usd") for name in audit.not_observed)
    yield "Not observed", ", ".join(word.replace("_", " ") for word in words)


def _observed(audit: Audit, fact: str, known: str) -> str:
    if getattr(audit.totals, fact) is None:
        return "not observed"
    if not (turns := audit.totals.turns_not_observed.get(fact)):
        return known
    where = f" in {turns:,} of {counted(audit.turns, 'turn')}" if audit.turns > 1 else ""
    return f"at least {known}; not observed in full{where}"


def _result(audit: Audit) -> str:
    totals = audit.totals
    parts = [_tally(audit.outcomes) if audit.turns > 1 else "".join(audit.outcomes)]
    if totals.failed and "failed" not in audit.outcomes:
        parts.append("failed" if audit.turns == 1 else "at least one turn failed")
    if totals.running:
        parts.append(f"{counted(totals.running, 'span')} still running")
    if totals.unfinished:
        parts.append(f"{counted(totals.unfinished, 'span')} unfinished")
    return "; ".join(filter(None, parts)) or "not stated; the root span has no error"


def _time(totals: Totals) -> str:
    if totals.duration_ms is None:
        return ""
    split = totals.time
    parts = {"model": split.model_ms, "tools": split.tool_ms, "waiting": split.permission_wait_ms}
    known = [f"{name} {duration(ms)}" for name, ms in parts.items() if ms is not None]
    detail = f" ({', '.join(known)}, other {duration(split.other_ms)})" if known else ""
    return duration(totals.duration_ms) + detail


def _cost(audit: Audit) -> str:
    reported, estimate = audit.totals.usage.cost_usd, audit.totals.estimated_cost_usd
    more = ", and more not reported" if audit.cost_partial and estimate is None else ""
    parts = [] if reported is None else [f"{money(reported)} as reported{more}"]
    if estimate is not None:
        rest = (
            "" if reported is None else " for all calls" if audit.estimates_all else " for the rest"
        )
        parts.append(f"{money(estimate)} estimated from list prices{rest}")
    if audit.totals.unpriced_models:
        parts.append(f"no price for {_some(audit.totals.unpriced_models)}")
    return "; ".join(parts)


def _calls(counts: ToolCounts) -> str:
    bad = {"failed": counts.failed, "denied": counts.denied}
    detail = ", ".join(f"{amount:,} {word}" for word, amount in bad.items() if amount)
    return f"{counts.calls:,}" + (f" ({detail})" if detail else "")


def _tally(counts: Mapping[str, int]) -> str:
    return _some(f"{name} {amount:,}" for name, amount in Counter(counts).most_common())


def _some(items: Iterable[str], shown: int = _ITEMS_SHOWN) -> str:
    return listed([safe(item, _LONGEST_ITEM) for item in items], shown)
