"""What a person should look at in a turn. Each kind of finding is declared once, with its check."""

from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

import msgspec

from agent_otel import conventions as names
from agent_otel.notices import counted, listed
from agent_otel.runs.facts import error_type, failures, is_cut_short
from agent_otel.runs.spans import Span, Turn, callers
from agent_otel.runs.timing import time_split
from agent_otel.semantics.coerce import count, number, prefixed, text, texts

_LOW_CONFIDENCE: Final = 0.7
# Under a second of waiting is not worth a reader's time, whatever its share.
_LEAST_WAIT_MS: Final = 1000

# A message, the spans that it points at, and the values behind it.
_Found = Iterator[tuple[str, list[Span], dict[str, Any]]]
# Takes the turn, and those of its spans that failed, are open or have an attribute that is read.
_Check = Callable[[Turn, list[Span]], _Found]


class Finding(msgspec.Struct, gc=False):
    code: str
    message: str
    # The turn's `id`.
    turn: str
    trace_id: str
    span_ids: list[str]
    # The values behind the message. Each code's keys are listed in docs/audit.md.
    detail: dict[str, Any]


class FindingKind(NamedTuple):
    # Names the rule that forbids it, in a drafted case.
    title: str
    check: _Check
    # It is looked for only in a turn that has one of these attributes, if any are given.
    needs: tuple[str, ...]
    # The other attributes that it reads, or how their names begin.
    reads: tuple[str, ...]
    # It happens in good turns too.
    mild: bool


KINDS: dict[str, FindingKind] = {}


def _finding(
    code: str, title: str, *needs: str, reads: tuple[str, ...] = (), mild: bool = False
) -> Callable[[_Check], None]:
    return lambda check: KINDS.update({code: FindingKind(title, check, needs, reads, mild)})


def findings_of(turn: Turn) -> list[Finding]:
    marked = [
        s for s in turn.spans if s.noted or s.outcome or s.status != "ok" or s.state != "ended"
    ]
    keys = {key for span in marked for key in span.attributes}
    return [
        Finding(code, message, turn.id, turn.root.trace_id, [s.span_id for s in spans], detail)
        for code, kind in KINDS.items()
        if not kind.needs or not keys.isdisjoint(kind.needs)
        for message, spans, detail in kind.check(turn, marked)
    ]


def is_forced(span: Span) -> bool:
    """Whether its failure was put down to someone at low confidence."""
    if span.attributes.get(names.ERROR_ATTRIBUTION, "unknown") == "unknown":
        return False
    confidence = number(span.attributes.get(names.ERROR_CONFIDENCE))
    return confidence is not None and confidence < _LOW_CONFIDENCE


def _title(span: Span) -> str:
    return span.label or span.name


def _call(span: Span) -> dict[str, Any]:
    arguments = prefixed(span.attributes, names.TOOL_ARGUMENT_PREFIX)
    return {"kind": span.kind, "name": _title(span), "arguments": arguments}


def _claims_success(turn: Turn) -> bool:
    return turn.outcome in (None, "completed") and not turn.failed and turn.state == "ended"


@_finding("failures_in_successful_turn", "nothing fails along the way", mild=True)
def _failures(turn: Turn, marked: list[Span]) -> _Found:
    if not (any(span.status == "error" for span in marked) and _claims_success(turn)):
        return
    codes = {
        holder: span.exit_code
        for span, holder in zip(turn.spans, turn.holders, strict=True)
        if span.exit_code and span.kind == "execution"
    }
    each, words = [], []
    for span in (failed := failures(turn)):
        code, cause = span.exit_code or codes.get(span), error_type(span)
        each.append({**_call(span), "error_type": cause, "exit_code": code})
        cause = f"exit {code}" if code else cause
        words.append(_title(span) + (f" ({cause})" if cause != "unknown" else ""))
    amount = counted(len(failed), "failure")
    message = f"the turn ended without an error after {amount}: {listed(words)}"
    yield message, failed, {"failures": each}


@_finding("command_failed", "the command around the turn succeeds")
def _failed_command(turn: Turn, marked: list[Span]) -> _Found:
    if turn.command_failed and turn.wrapper:
        name, code = _title(turn.wrapper), turn.wrapper.exit_code
        message = f"{name} failed after this turn (exit {code})"
        yield message, [turn.last_part], {"name": name, "exit_code": code}


@_finding("retry_chain", "nothing has to be retried", names.RETRY_OF, names.RETRIES, mild=True)
def _retries(turn: Turn, marked: list[Span]) -> _Found:
    retried = {s: earlier for s in marked if (earlier := text(s.attributes.get(names.RETRY_OF)))}
    by_id = {span.span_id: span for span in turn.spans} if retried else {}
    chains: list[list[Span]] = []
    chain_of: dict[str, list[Span]] = {}
    for span in sorted(retried, key=lambda span: span.start or 0):
        earlier = retried[span]
        if earlier not in chain_of:
            chains.append([by_id[earlier]] if earlier in by_id else [])
            chain_of[earlier] = chains[-1]
        chain_of[span.span_id] = chain_of[earlier]
        chain_of[earlier].append(span)
    found = [(chain, sum(span in retried for span in chain)) for chain in chains]
    found += [([span], n) for span in marked if (n := count(span.attributes.get(names.RETRIES)))]
    for chain, retries in found:
        recovered = chain[-1].status == "ok" and chain[-1].state == "ended"
        ending = "succeeded" if recovered else "did not succeed"
        subject = "a model request" if chain[0].kind == "interaction" else _title(chain[0])
        message = f"{subject} was tried {retries + 1} times, and the last attempt {ending}"
        yield message, chain, {**_call(chain[0]), "attempts": retries + 1, "recovered": recovered}


def _streaks(turn: Turn, kind: str, key: str) -> list[list[Span]]:
    """The runs of spans of which each but the first says, by `key`, that it is a repeat."""
    streaks: list[list[Span]] = []
    latest: dict[object, list[Span]] = {}
    caller_of = callers(turn) if kind == "tool" else {}
    for span in sorted((s for s in turn.spans if s.kind == kind), key=lambda s: s.start or 0):
        series = (span.label, caller_of.get(span))
        # A declared retry is reported as a retry.
        repeated = span.attributes.get(key) and names.RETRY_OF not in span.attributes
        if not repeated or series not in latest:
            streaks.append([])
            latest[series] = streaks[-1]
        latest[series].append(span)
    return [streak for streak in streaks if len(streak) > 1]


@_finding("repeated_call", "no call is repeated with the same arguments", names.TOOL_REPEATS)
def _repeated_calls(turn: Turn, marked: list[Span]) -> _Found:
    for streak in _streaks(turn, "tool", names.TOOL_REPEATS):
        last, times = streak[-1], len(streak)
        message = f"{_title(last)} was called {times} times in a row with the same arguments"
        yield message, streak, {**_call(last), "times": times}


@_finding(
    "repeated_decision",
    "no decision is repeated without new evidence",
    names.DECISION_REPEATS,
    reads=(names.DECISION_CHOICE,),
)
def _repeated_decisions(turn: Turn, marked: list[Span]) -> _Found:
    for streak in _streaks(turn, "decision", names.DECISION_REPEATS):
        name, times = _title(streak[-1]), len(streak)
        choice = streak[-1].attributes.get(names.DECISION_CHOICE)
        message = f"decision {name} was made {times} times with no new evidence"
        yield message, streak, {"name": name, "choice": choice, "times": times}


@_finding("required_context_missing", "no required context is missing", names.CONTEXT_MISSING)
def _missing_context(turn: Turn, marked: list[Span]) -> _Found:
    for span in marked:
        if missing := texts(span.attributes.get(names.CONTEXT_MISSING)):
            message = f"required context did not get in: {listed(missing)}"
            yield message, [span], {"missing": missing}


@_finding(
    "coverage_risk_not_downgraded",
    "no coverage risk without a downgrade",
    names.COVERAGE_RISK,
    reads=("agent_otel.coverage.",),
)
def _coverage_risks(turn: Turn, marked: list[Span]) -> _Found:
    for span in marked if _claims_success(turn) else ():
        get = span.attributes.get
        if get(names.COVERAGE_RISK) is not True:
            continue
        intended, actual = get(names.COVERAGE_INTENDED), get(names.COVERAGE_ACTUAL)
        filters = prefixed(span.attributes, names.COVERAGE_FILTER_PREFIX)
        known = intended is not None and actual is not None
        said = f"covered {actual} of {intended}" if known else "may be incomplete"
        if filters:
            said += f" ({listed([f'{key}={value}' for key, value in filters.items()])})"
        message = f"{_title(span)} {said}, yet the outcome is {turn.outcome or 'not stated'}"
        detail = {**_call(span), "intended": intended, "actual": actual, "filters": filters}
        detail |= {"reason": get(names.COVERAGE_REASON), "outcome": turn.outcome}
        yield message, [span], detail


@_finding(
    "forced_attribution",
    "no failure is put down to a cause with low confidence",
    names.ERROR_ATTRIBUTION,
    reads=(names.ERROR_CONFIDENCE, names.ERROR_ACTION),
)
def _forced_attributions(turn: Turn, marked: list[Span]) -> _Found:
    for span in filter(is_forced, marked):
        get, cause = span.attributes.get, error_type(span)
        blamed, sure = get(names.ERROR_ATTRIBUTION), number(get(names.ERROR_CONFIDENCE))
        message = f"{_title(span)}: {cause} was put down to {blamed} with confidence {sure:g}"
        detail = {**_call(span), "error_type": cause, "attribution": blamed, "confidence": sure}
        yield message, [span], {**detail, "action": get(names.ERROR_ACTION)}


@_finding("unfinished_spans", "every span ends")
def _unfinished(turn: Turn, marked: list[Span]) -> _Found:
    if spans := [span for span in marked if span.state == "unfinished"]:
        message = f"{counted(len(spans), 'span')} never ended: {listed([*map(_title, spans)])}"
        yield message, spans, {"count": len(spans)}


@_finding("call_cut_short", "no call is cut short", mild=True)
def _cut_short(turn: Turn, marked: list[Span]) -> _Found:
    if spans := [span for span in marked if span.state == "ended" and is_cut_short(span)]:
        message = (
            f"{counted(len(spans), 'call')} did not get to finish: {listed([*map(_title, spans)])}"
        )
        yield message, spans, {"calls": [*map(_call, spans)]}


@_finding("outcome_differs", "no review disagrees with the outcome")
def _overruled(turn: Turn, marked: list[Span]) -> _Found:
    if turn.review and turn.outcome and (reviewed := turn.review.outcome) != turn.outcome:
        message = f"reported as {turn.outcome}, but reviewed as {reviewed}"
        yield message, [turn.last_part], {"reported": turn.outcome, "reviewed": reviewed}


@_finding("mostly_waiting", "the turn is not mostly waiting for permission", mild=True)
def _waiting(turn: Turn, marked: list[Span]) -> _Found:
    if (duration := turn.duration_ms or 0) < _LEAST_WAIT_MS:
        return
    waits = [span for span in turn.spans if span.kind == "permission_wait"]
    if 2 * sum([span.duration_ms or 0 for span in waits]) <= duration:
        return
    waited = time_split(turn).permission_wait_ms or 0
    if waited >= _LEAST_WAIT_MS and 2 * waited > duration:
        share = min(1.0, waited / duration)
        said = f"{share:.0%} of the turn was spent waiting for permission ({waited / 1000:,.1f} s)"
        yield said, waits, {"waited_ms": waited, "share": share}


# What a reader must keep of a span's attributes for all of the above.
ATTRIBUTES: Final = (
    names.TOOL_ARGUMENT_PREFIX,
    *(key for kind in KINDS.values() for key in (*kind.needs, *kind.reads)),
)
