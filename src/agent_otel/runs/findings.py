"""What a person should look at in a turn. Each finding points at spans."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final

import msgspec

from agent_otel import conventions as names
from agent_otel.runs.coerce import count, counted, listed, number, prefixed, text, texts
from agent_otel.runs.facts import error_type, failures
from agent_otel.runs.spans import Span, Turn
from agent_otel.runs.timing import time_split

_LOW_CONFIDENCE: Final = 0.7
# Under a second of waiting is not worth a reader's time, whatever its share.
_LEAST_WAIT_MS: Final = 1000


class Finding(msgspec.Struct, gc=False):
    code: str
    message: str
    # The turn's `id`.
    turn: str
    trace_id: str
    span_ids: list[str]
    # The values behind the message. Each code's keys are listed in docs/audit.md.
    detail: dict[str, Any]


def findings_of(turn: Turn) -> list[Finding]:
    found: list[Finding] = []
    marked = [
        span for span in turn.spans if span.noted or span.status != "ok" or span.state != "ended"
    ]
    if marked:
        keys = {key for span in marked for key in span.attributes}
        found += _failures(turn)
        for check, needs in _CHECKS:
            if not keys.isdisjoint(needs):
                found += check(turn, marked)
        found += _unfinished(turn, marked)
    if turn.review and turn.outcome and turn.review.outcome != turn.outcome:
        message = f"reported as {turn.outcome}, but reviewed as {turn.review.outcome}"
        detail = {"reported": turn.outcome, "reviewed": turn.review.outcome}
        found.append(_finding("outcome_differs", message, turn, [turn.last_part], **detail))
    found += _waiting(turn)
    return found


def _finding(code: str, message: str, turn: Turn, spans: list[Span], /, **detail: Any) -> Finding:
    span_ids = [span.span_id for span in spans]
    return Finding(code, message, turn.id, turn.root.trace_id, span_ids, detail)


def _title(span: Span) -> str:
    return span.label or span.name


def _call(span: Span) -> dict[str, Any]:
    arguments = prefixed(span.attributes, names.TOOL_ARGUMENT_PREFIX)
    return {"kind": span.kind, "name": _title(span), "arguments": arguments}


def _failures(turn: Turn) -> Iterator[Finding]:
    if turn.failed or turn.state != "ended" or turn.outcome not in (None, "completed"):
        return
    if not (failed := failures(turn)):
        return
    codes = {
        holder: span.exit_code
        for span, holder in zip(turn.spans, turn.holders, strict=True)
        if span.exit_code and span.kind == "execution"
    }
    each, words = [], []
    for span in failed:
        code = span.exit_code or codes.get(span)
        call = _call(span)
        call["error_type"], call["exit_code"] = error_type(span), code
        each.append(call)
        cause = f"exit {code}" if code else call["error_type"]
        words.append(call["name"] if cause == "unknown" else f"{call['name']} ({cause})")
    amount = counted(len(failed), "failure")
    message = f"the turn ended without an error after {amount}: {listed(words)}"
    yield _finding("failures_in_successful_turn", message, turn, failed, failures=each)


def _retries(turn: Turn, marked: list[Span]) -> Iterator[Finding]:
    retried = {
        span: earlier for span in marked if (earlier := text(span.attributes.get(names.RETRY_OF)))
    }
    chains: list[list[Span]] = []
    if retried:
        by_id = {span.span_id: span for span in turn.spans}
        chain_of: dict[str, list[Span]] = {}
        for span in sorted(retried, key=lambda span: span.start or 0):
            earlier = retried[span]
            if earlier not in chain_of:
                chains.append([by_id[earlier]] if earlier in by_id else [])
                chain_of[earlier] = chains[-1]
            chain_of[span.span_id] = chain_of[earlier]
            chain_of[earlier].append(span)
    for chain in chains:
        yield _retry_chain(turn, chain, 1 + sum(span in retried for span in chain))
    for span in marked:
        if retries := count(span.attributes.get(names.RETRIES)):
            yield _retry_chain(turn, [span], 1 + retries)


def _retry_chain(turn: Turn, chain: list[Span], attempts: int) -> Finding:
    recovered = chain[-1].status == "ok" and chain[-1].state == "ended"
    ending = "succeeded" if recovered else "did not succeed"
    subject = "a model request" if chain[0].kind == "interaction" else _title(chain[0])
    message = f"{subject} was tried {attempts} times, and the last attempt {ending}"
    detail = {**_call(chain[0]), "attempts": attempts, "recovered": recovered}
    return _finding("retry_chain", message, turn, chain, **detail)


def _repeats(turn: Turn, marked: list[Span]) -> Iterator[Finding]:
    for kind, key in (("tool", names.TOOL_REPEATS), ("decision", names.DECISION_REPEATS)):
        if not any(span.attributes.get(key) for span in marked):
            continue
        streaks: list[list[Span]] = []
        latest: dict[str | None, list[Span]] = {}
        for span in sorted(turn.spans, key=lambda span: span.start or 0):
            if span.kind != kind:
                continue
            # A declared retry is reported as a retry.
            repeated = span.attributes.get(key) and names.RETRY_OF not in span.attributes
            if not repeated or span.label not in latest:
                streaks.append(latest.setdefault(span.label, []) if repeated else [])
                latest[span.label] = streaks[-1]
            latest[span.label].append(span)
        for streak in streaks:
            if len(streak) > 1:
                yield _repeat(turn, streak)


def _repeat(turn: Turn, streak: list[Span]) -> Finding:
    last, times = streak[-1], len(streak)
    if last.kind == "tool":
        message = f"{_title(last)} was called {times} times in a row with the same arguments"
        return _finding("repeated_call", message, turn, streak, **_call(last), times=times)
    message = f"decision {_title(last)} was made {times} times with no new evidence"
    choice = last.attributes.get(names.DECISION_CHOICE)
    detail = {"name": _title(last), "choice": choice, "times": times}
    return _finding("repeated_decision", message, turn, streak, **detail)


def _stated_risks(turn: Turn, marked: list[Span]) -> Iterator[Finding]:
    """What the harness itself recorded as doubtful."""
    claimed = turn.outcome in (None, "completed") and not turn.failed and turn.state == "ended"
    for span in marked:
        get = span.attributes.get
        if missing := texts(get(names.CONTEXT_MISSING)):
            message = f"required context did not get in: {listed(missing)}"
            yield _finding("required_context_missing", message, turn, [span], missing=missing)
        if get(names.COVERAGE_RISK) is True and claimed:
            yield _coverage(turn, span)
        if is_forced(span):
            yield _forced(turn, span)


def is_forced(span: Span) -> bool:
    """Whether its failure was put down to someone at low confidence."""
    if span.attributes.get(names.ERROR_ATTRIBUTION, "unknown") == "unknown":
        return False
    confidence = number(span.attributes.get(names.ERROR_CONFIDENCE))
    return confidence is not None and confidence < _LOW_CONFIDENCE


def _forced(turn: Turn, span: Span) -> Finding:
    get, cause = span.attributes.get, error_type(span)
    blamed, confidence = get(names.ERROR_ATTRIBUTION), number(get(names.ERROR_CONFIDENCE))
    return _finding(
        "forced_attribution",
        f"{_title(span)}: {cause} was put down to {blamed} with confidence {confidence:g}",
        turn,
        [span],
        **_call(span),
        error_type=cause,
        attribution=blamed,
        confidence=confidence,
        action=get(names.ERROR_ACTION),
    )


def _coverage(turn: Turn, span: Span) -> Finding:
    get = span.attributes.get
    intended, actual = get(names.COVERAGE_INTENDED), get(names.COVERAGE_ACTUAL)
    filters = prefixed(span.attributes, names.COVERAGE_FILTER_PREFIX)
    known = intended is not None and actual is not None
    message = _title(span) + (f" covered {actual} of {intended}" if known else " may be incomplete")
    if filters:
        message += f" ({listed([f'{key}={value}' for key, value in filters.items()])})"
    message += f", yet the outcome is {turn.outcome or 'not stated'}"
    return _finding(
        "coverage_risk_not_downgraded",
        message,
        turn,
        [span],
        **_call(span),
        intended=intended,
        actual=actual,
        filters=filters,
        reason=get(names.COVERAGE_REASON),
        outcome=turn.outcome,
    )


def _unfinished(turn: Turn, marked: list[Span]) -> Iterator[Finding]:
    if spans := [span for span in marked if span.state == "unfinished"]:
        amount = counted(len(spans), "span")
        titles = [_title(span) for span in spans]
        message = f"{amount} never ended: {listed(titles)}"
        yield _finding("unfinished_spans", message, turn, spans, count=len(spans))


def _waiting(turn: Turn) -> list[Finding]:
    duration = turn.duration_ms or 0
    if duration < _LEAST_WAIT_MS:
        return []
    waits = [span for span in turn.spans if span.kind == "permission_wait"]
    if 2 * sum([span.duration_ms or 0 for span in waits]) <= duration:
        return []
    waited = time_split(turn).permission_wait_ms or 0
    if waited < _LEAST_WAIT_MS or waited * 2 <= duration:
        return []
    share = min(1.0, waited / duration)
    message = f"{share:.0%} of the turn was spent waiting for permission ({waited / 1000:,.1f} s)"
    return [_finding("mostly_waiting", message, turn, waits, waited_ms=waited, share=share)]


# Each check, with the attributes that call for it.
_CHECKS = (
    (_retries, (names.RETRY_OF, names.RETRIES)),
    (_repeats, (names.TOOL_REPEATS, names.DECISION_REPEATS)),
    (_stated_risks, (names.CONTEXT_MISSING, names.COVERAGE_RISK, names.ERROR_ATTRIBUTION)),
)
