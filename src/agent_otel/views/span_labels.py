"""What is worth saying about a span, in words that the terminal and the page share."""

import json
from collections.abc import Iterator
from itertools import groupby

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.notices import counted, listed
from agent_otel.runs.audit import Summary
from agent_otel.runs.findings import is_forced
from agent_otel.runs.spans import AGENT_KINDS, Span, Turn
from agent_otel.semantics import coerce
from agent_otel.semantics.usage import Usage, total_usage
from agent_otel.views.lines import Piece
from agent_otel.views.text import duration, money, number, safe

# The tone of a note that is not worth a line of its own.
ASIDE = "aside"
_GROUPS = {"model": "model", "tool": "tool", "execution": "tool", "permission_wait": "wait"}
_OUTCOME_TONES = {"completed": "good", "failed": "bad", "unfinished": "bad", "ended": "quiet"}
# What we write ourselves. The other attributes of our spans are the harness's annotations.
_OURS = ("agent_otel.", "gen_ai.", "code.", "error.", "exception.", "process.", "server.")
_IDS = (names.PROMPT_ID, names.SESSION_ID, names.USER_ID, names.USER_HASH)
_LONGEST_NAME = 200
_LONGEST_VALUE = 80
_MOST_VALUES = 8


def title(span: Span) -> str:
    """The span's name, with the tool or agent that the name leaves out."""
    name = span.name
    if span.label and span.label not in name:
        name = f"{name} {span.label}"
    if span.origin.format == "portable" and not name.startswith(span.kind):
        name = f"{span.kind} {name}"
    return safe(name, _LONGEST_NAME)


def group(span: Span) -> str:
    """The family of kinds that shares a colour."""
    return "agent" if span.kind in AGENT_KINDS else _GROUPS.get(span.kind, "other")


def took(turn: Turn, span: Span) -> str:
    """A span that has not ended took more than the time for which it was seen."""
    if span.kind == "usage":
        return ""
    if span.duration_ms is None:
        return duration(turn.duration_ms if span is turn.root else None)
    return ("" if span.state == "ended" else ">") + duration(span.duration_ms)


def cost(turn: Summary) -> str:
    """With `~` if it includes an estimate, and `>` if some calls have no cost at all."""
    if turn.estimated_cost_usd is None:
        return ">" * turn.cost_partial + money(turn.cost_usd)
    return ">" * turn.estimate_partial + "~" + money((turn.cost_usd or 0) + turn.estimated_cost_usd)


def steps(turn: Summary) -> str:
    is_bound = turn.steps is not None and "steps" in turn.not_observed
    return "≥" * is_bound + number(turn.steps)


def outcome(word: str) -> Piece:
    """An outcome or a state. One that asks for a look, such as needs_review, is no failure."""
    return Piece(safe(word, _LONGEST_VALUE), _OUTCOME_TONES.get(word, "warn"))


def tokens(usage: Usage) -> list[Piece]:
    counts = ((usage.input_tokens, "in"), (usage.output_tokens, "out"))
    said = ", ".join(f"{number(count)} {way}" for count, way in counts if count is not None)
    return [Piece(said)] if said else []


def pairs(attributes: Attributes) -> list[str]:
    return [f"{safe(key, _LONGEST_VALUE)}={_value(value)}" for key, value in attributes.items()]


class Notes:
    """The notes of one turn's spans."""

    def __init__(self, turn: Turn) -> None:
        self._attempts = _attempts(turn)
        self._new_models = _new_models(turn)
        self._beneath = _usage_of_subagents(turn)

    def of(self, span: Span) -> list[Piece]:
        """Those that tell of trouble come first."""
        notes = [*_result(span), *_permission(span)]
        if span in self._attempts:
            notes.append(Piece(f"retry {self._attempts[span]}", "warn"))
        if usage := self._beneath.get(span, span.usage):
            notes += tokens(usage)
            if usage.cost_usd is not None and span.kind in AGENT_KINDS:
                notes.append(Piece(money(usage.cost_usd)))
        if span.model and span.model not in span.name:
            tone = "quiet" if span in self._new_models else ASIDE
            notes.append(Piece(_value(span.model), tone))
        for describe in (_repeats, _attribution, _tool, _context, _judgement, _others):
            notes += describe(span)
        return sorted(notes, key=lambda note: note.tone not in ("bad", "warn"))


def _attempts(turn: Turn) -> dict[Span, int]:
    """Which retry each retried call is, from 1."""
    retries = [span for span in turn.spans if names.RETRY_OF in span.attributes]
    by_id: dict[str, int] = {}
    for span in sorted(retries, key=lambda span: span.start or 0):
        by_id[span.span_id] = by_id.get(str(span.attributes[names.RETRY_OF]), 0) + 1
    return {span: by_id[span.span_id] for span in retries}


def _new_models(turn: Turn) -> set[Span]:
    """The calls to another model than the call before."""
    calls = (span for span in turn.spans if span.kind == "model")
    return {next(run) for _, run in groupby(calls, key=lambda span: span.model)}


def _usage_of_subagents(turn: Turn) -> dict[Span, Usage]:
    """Each subagent's usage with that of everything beneath it, in whichever process."""
    totals: dict[Span, Usage] = {}
    pending: dict[int, list[Usage]] = {}
    for span in reversed(turn.spans):
        parts = pending.pop(span.depth + 1, [])
        if span.usage:
            parts.append(span.usage)
        if parts:
            pending.setdefault(span.depth, []).append(total := total_usage(parts))
            if span.kind in AGENT_KINDS and span is not turn.root:
                totals[span] = total
    return totals


def _value(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return safe(text, _LONGEST_VALUE)


def _listed(words: list[str]) -> str:
    return listed(words, _MOST_VALUES)


def _result(span: Span) -> Iterator[Piece]:
    get = span.attributes.get
    if span.state != "ended":
        yield outcome(span.state)
    failed = span.status == "error"
    if span.exit_code is not None:
        yield Piece(f"exit {span.exit_code}", "bad" if failed else "quiet")
    if failed and not span.exit_code:
        cause = get(names.ERROR_TYPE)
        yield Piece("error" if cause is None else f"error {_value(cause)}", "bad")
    if span.outcome and not (failed and span.outcome == "failed"):
        word, reason = outcome(span.outcome), get(names.OUTCOME_REASON)
        yield word if reason is None else Piece(f"{word.text} ({_value(reason)})", word.tone)
    if get(names.HOOK_BLOCKED) is True:
        reason = get(names.HOOK_REASON)
        yield Piece("blocked" if reason is None else f"blocked ({_value(reason)})", "warn")
    if (status := get(names.SKILL_STATUS)) is not None:
        yield Piece(_value(status), "quiet" if status == "loaded" else "warn")


def _permission(span: Span) -> Iterator[Piece]:
    if span.permission:
        denied = span.permission == "deny"
        by = f" by {_value(span.permission_by)}" if span.permission_by else ""
        tone = "warn" if denied else ASIDE if span.kind == "tool" else "quiet"
        yield Piece(("denied" if denied else "allowed") + by, tone)
    if (risk := span.attributes.get(names.PERMISSION_RISK)) is not None:
        yield Piece(f"{_value(risk)} risk", "quiet")
    if span.attributes.get(names.RESUMED):
        yield Piece("resumed", "quiet")


def _repeats(span: Span) -> Iterator[Piece]:
    get = span.attributes.get
    if times := coerce.count(get(names.DECISION_REPEATS)):
        yield Piece(f"repeat {times}, no new evidence", "warn")
    if (times := coerce.count(get(names.TOOL_REPEATS))) and not get(names.RETRY_OF):
        yield Piece(f"repeat {times}, same arguments", "warn")
    if times := coerce.count(get(names.RETRIES)):
        yield Piece(f"retried {counted(times, 'time')}", "warn")


def _attribution(span: Span) -> Iterator[Piece]:
    get = span.attributes.get
    if (blamed := get(names.ERROR_ATTRIBUTION)) is not None:
        confidence = coerce.number(get(names.ERROR_CONFIDENCE))
        said = f"{_value(get(names.ERROR_CLASS, 'error'))} put down to {_value(blamed)}"
        if confidence is not None:
            said += f", confidence {confidence:g}"
        yield Piece(said, "warn" if is_forced(span) else "")
    if (action := get(names.ERROR_ACTION)) is not None:
        yield Piece(f"action {_value(action)}")


def _tool(span: Span) -> Iterator[Piece]:
    if span.kind != "tool":
        return
    said, get = span.attributes, span.attributes.get
    if arguments := coerce.prefixed(said, names.TOOL_ARGUMENT_PREFIX):
        yield Piece(_listed(pairs(arguments)))
    if summary := coerce.prefixed(said, names.RESULT_PREFIX):
        yield Piece("→ " + _listed(pairs(summary)), "quiet")
    intended, actual = get(names.COVERAGE_INTENDED), get(names.COVERAGE_ACTUAL)
    at_risk = get(names.COVERAGE_RISK) is True
    words = ["coverage risk"] if at_risk else []
    if actual is not None:
        of = "" if intended is None else f" of {_value(intended)}"
        words.append(f"covered {_value(actual)}{of}")
    if words:
        causes = pairs(coerce.prefixed(said, names.COVERAGE_FILTER_PREFIX))
        causes += map(_value, coerce.texts(get(names.COVERAGE_REASON)))
        because = f" ({_listed(causes)})" if causes and at_risk else ""
        yield Piece(": ".join(words) + because, "warn" if at_risk else "quiet")
    edits = (("+", get(names.LINES_ADDED)), ("-", get(names.LINES_REMOVED)))
    if lines := [sign + _value(count) for sign, count in edits if count is not None]:
        rejected = ", rejected" if get(names.EDIT_ACCEPTED) is False else ""
        yield Piece(f"{' '.join(lines)} lines{rejected}")


def _context(span: Span) -> Iterator[Piece]:
    if span.kind != "context":
        return
    get = span.attributes.get
    if included := coerce.texts(get(names.CONTEXT_INCLUDED)):
        size = coerce.count(get(names.CONTEXT_TOKENS))
        yield Piece(f"{len(included):,} included" + (f", {size:,} tokens" if size else ""), "quiet")
    reasons = {
        str(event.attributes.get(names.REF)): event.attributes.get(names.REF_REASON)
        for event in span.events
        if event.name == names.EVENT_CONTEXT_DROP
    }
    missing = dict.fromkeys(coerce.texts(get(names.CONTEXT_MISSING)))
    dropped = [ref for ref in coerce.texts(get(names.CONTEXT_DROPPED)) if ref not in missing]

    def with_reason(ref: str) -> str:
        return _value(ref) + (f" ({_value(reasons[ref])})" if reasons.get(ref) else "")

    if missing:
        yield Piece("required but dropped: " + _listed(list(map(with_reason, missing))), "warn")
    if dropped:
        yield Piece("dropped: " + _listed(list(map(with_reason, dropped))))


def _judgement(span: Span) -> Iterator[Piece]:
    get = span.attributes.get
    if (choice := get(names.DECISION_CHOICE)) is not None:
        yield Piece(f"chose {_value(choice)}")
    if (confidence := get(names.DECISION_CONFIDENCE)) is not None:
        yield Piece(f"confidence {_value(confidence)}")
    if dropped := coerce.texts(get(names.DECISION_DROPPED)):
        yield Piece("dropped: " + _listed(list(map(_value, dropped))))
    if (label := get(names.EVALUATION_LABEL, get("verdict"))) is not None:
        yield Piece(_value(label))
    if (score := get(names.EVALUATION_SCORE)) is not None:
        yield Piece(f"score {_value(score)}")


def _others(span: Span) -> Iterator[Piece]:
    get = span.attributes.get
    if span.kind == "compaction":
        before, after = (
            coerce.count(get(key)) for key in (names.TOKENS_BEFORE, names.TOKENS_AFTER)
        )
        if before is not None or after is not None:
            yield Piece(f"{number(before)} → {number(after)} tokens")
    if (seconds := coerce.number(get(names.TIME_TO_FIRST_CHUNK))) is not None:
        yield Piece(f"first chunk {duration(seconds * 1000)}", ASIDE)
    if span.origin.format == "journal" and span.origin.scope is None:
        own = {
            key: value
            for key, value in span.attributes.items()
            if not key.startswith(_OURS) and key not in _IDS
        }
        if own:
            yield Piece(_listed(pairs(own)), "quiet")
