"""Reduces turns to facts. Pure: no clock, file or setting is consulted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from agent_otel import conventions as names
from agent_otel.runs import observed
from agent_otel.runs.spans import Span, Turn
from agent_otel.runs.timing import TimeSplit, time_split
from agent_otel.semantics.coerce import count, prefixed, text, texts
from agent_otel.semantics.usage import Usage, tidied, total, total_usage


class ToolCounts(msgspec.Struct, gc=False):
    calls: int = 0
    failed: int = 0
    denied: int = 0


class Totals(msgspec.Struct, kw_only=True):
    """The facts that add up over turns. None means that the source does not show it."""

    spans: int = 0
    kinds: dict[str, int] = {}
    error_spans: int = 0
    # By `error.type`. One exception is one error, and so are a failed execution and its tool.
    errors: dict[str, int] = {}
    model_calls: int | None = 0
    tool_calls: int | None = 0
    # Calls that ran and failed. Denied calls never ran.
    failed_tool_calls: int | None = 0
    denied_tool_calls: int | None = 0
    # Model and tool calls that were cancelled or never ended. They neither succeeded nor failed.
    cut_short_calls: int = 0
    tools: dict[str, ToolCounts] = {}
    # Model calls plus tool calls, as far as the source shows them.
    steps: int | None = 0
    # Those that are not zero, in the order of the calls.
    exit_codes: list[int] | None = []
    retries: int = 0
    handoffs: int = 0
    # The agent's messages to the user.
    messages: int | None = None
    # Name, then status, to count.
    skills: dict[str, dict[str, int]] = {}
    hooks: int = 0
    blocked_hooks: int = 0
    compactions: int = 0
    # Decision, then who made it, to count.
    permissions: dict[str, dict[str, int]] = {}
    lines_added: int | None = None
    lines_removed: int | None = None
    # Required references that did not get into the context.
    context_missing: list[str] = []
    coverage_risks: int = 0
    attributions: int = 0
    # Counts of spans that never ended, and of those whose writer is still alive.
    unfinished: int = 0
    running: int = 0
    failed: bool = False
    synthetic: bool = False
    usage: Usage = Usage()
    # At list prices, for the calls that report no cost, less those to the `unpriced_models`.
    estimated_cost_usd: float | None = None
    unpriced_models: list[str] = []
    duration_ms: float | None = None
    time: TimeSplit = msgspec.field(default_factory=TimeSplit)
    # The facts above that the source shows only in part, or not at all.
    unseen: list[str] = []
    # For each of those, in how many turns.
    turns_not_observed: dict[str, int] = {}


class Facts(Totals, kw_only=True):
    """Everything that is known of one turn."""

    id: str
    trace_id: str
    span_id: str
    prompt_id: str | None
    session_id: str | None
    name: str
    agent: str | None
    source: str
    start: int | None
    end: int | None
    # "ended", "running" or "unfinished".
    state: str
    task: str | None
    success_criteria: list[str]
    risk: str | None
    config: dict[str, Any]
    outcome: str | None
    outcome_reason: str | None
    reviewed_outcome: str | None
    review_reason: str | None


# The attributes that turns and facts are made from, beyond the spans' columns, or how they begin.
ATTRIBUTES = (
    *(names.LOOSE, names.ANCESTOR_ID, names.RESUMED, names.WRAPPER, names.UNFINISHED),
    *(names.TASK, names.RISK, names.SUCCESS_CRITERIA, names.CONFIG_PREFIX, names.DURATION_MS),
    *(names.OUTCOME_REASON, names.REVIEW_OUTCOME, names.REVIEW_REASON, names.SKILL_STATUS),
    *(names.MESSAGES, names.RETRIES, names.RETRY_OF, names.SYNTHETIC, names.PERMISSION_WAIT),
    *(names.ERROR_TYPE, names.ERROR_PROPAGATED, names.ERROR_ATTRIBUTION, names.HOOK_BLOCKED),
    *(names.CONTEXT_MISSING, names.COVERAGE_RISK),
    *(names.LINES_ADDED, names.LINES_REMOVED, names.EDIT_ACCEPTED),
)
_T = TypeVar("_T", bound=Totals)
_kind = attrgetter("kind")
_estimate = attrgetter("estimated_cost_usd")
_is_synthetic = attrgetter("origin.synthetic")
_NULL_IF_UNSEEN = frozenset({"exit_codes", *observed.COUNTS})


def facts_of(turn: Turn) -> Facts:
    root, review = turn.root, turn.review
    said = {**root.attributes, **turn.last_part.attributes}
    facts = Facts(
        id=turn.id,
        trace_id=root.trace_id,
        span_id=root.span_id,
        prompt_id=root.prompt_id,
        session_id=root.session_id,
        name=root.name,
        agent=root.label,
        source=root.origin.format,
        start=turn.start,
        end=turn.end,
        state=turn.state,
        task=task_of(turn),
        success_criteria=texts(said.get(names.SUCCESS_CRITERIA)),
        risk=text(said.get(names.RISK)),
        config=prefixed(said, names.CONFIG_PREFIX),
        outcome=turn.outcome,
        outcome_reason=text(turn.last_part.attributes.get(names.OUTCOME_REASON)),
        reviewed_outcome=review.outcome if review else None,
        review_reason=review.reason if review else None,
    )
    return _fill(facts, [turn], ())


def task_of(turn: Turn) -> str | None:
    stating = filter(None, (turn.last_part, turn.root, turn.wrapper))
    return text(next(filter(None, (span.attributes.get(names.TASK) for span in stating)), None))


def totals_of(turns: Sequence[Turn], loose: Sequence[Span] = ()) -> Totals:
    """The sum over `turns`. `loose` spans add to the counts of spans, kinds and errors."""
    return _fill(Totals(), turns, loose)


def failures(turn: Turn) -> list[Span]:
    """One span for each thing that went wrong: where it began, or the call that is part of."""
    calls: dict[Any, Span] = {}
    passed_on: set[Span] = set()
    path: list[Span] = []
    for span, holder in zip(turn.spans, turn.holders, strict=True):
        path[span.depth :] = [span]
        if span.status == "error":
            is_part = span.kind in ("execution", "detail") and holder in calls
            calls[span] = calls[holder] if is_part else span

            if span.attributes.get(names.ERROR_PROPAGATED) is True:
                passed_on.add(span)
            if span.depth and _has_same_exception(path[-2], span):
                passed_on.add(path[-2])
    found = list(dict.fromkeys(call for span, call in calls.items() if span not in passed_on))
    return [*found, turn.wrapper] if turn.command_failed and turn.wrapper else found


def _has_same_exception(parent: Span, child: Span) -> bool:
    """Our recorder says whether an exception came from beneath. For others, its class must do."""
    stated = all(names.ERROR_PROPAGATED in span.attributes for span in (parent, child))
    classes = {(span.exception or "").rpartition(".")[2] for span in (parent, child)}
    return not stated and len(classes) == 1 and classes != {""}


def _fill(totals: _T, turns: Sequence[Turn], loose: Sequence[Span]) -> _T:
    spans = list(chain.from_iterable(turn.spans for turn in turns))
    kinds = Counter(map(_kind, chain(spans, loose)))
    totals.spans = len(spans) + len(loose)
    totals.kinds = dict(sorted(kinds.items()))
    totals.model_calls = kinds["model"]
    totals.tool_calls = kinds["tool"]
    totals.steps = kinds["model"] + kinds["tool"]
    totals.handoffs = kinds["handoff"]
    totals.hooks = kinds["hook"]
    totals.compactions = kinds["compaction"]
    totals.failed = any(turn.failed for turn in turns)
    totals.synthetic = any(map(_is_synthetic, spans))
    totals.exit_codes = [code for turn in turns for code in exit_codes(turn)]

    usage = total_usage([span.usage for span in spans if span.usage is not None])
    totals.usage = msgspec.structs.replace(usage, cost_usd=tidied(usage.cost_usd))
    totals.estimated_cost_usd = tidied(total(*map(_estimate, spans)))
    totals.unpriced_models = sorted({model for turn in turns for model in turn.unpriced})
    totals.duration_ms = _sum(turn.duration_ms for turn in turns)
    splits = map(msgspec.structs.astuple, map(time_split, turns))
    totals.time = TimeSplit(*map(_sum, zip(*splits, strict=True)))

    _count_spans(totals, spans)
    totals.error_spans += sum(span.status == "error" for span in loose)
    if totals.error_spans or totals.failed:
        failed = chain.from_iterable(map(failures, turns))
        totals.errors = dict(Counter(map(error_type, failed)))
    unseen = Counter(fact for turn in turns for fact in turn.unseen)
    totals.turns_not_observed = dict(sorted(unseen.items()))
    asked = "tool_calls" in unseen and asks_for_tools(spans)
    return _settled(totals, len(turns), asked_for_tools=asked)


def asks_for_tools(spans: Iterable[Span]) -> bool:
    return any(span.tools_requested for span in spans)


def added(one: Totals, other: Totals, turns: int, *, asked_for_tools: bool) -> Totals:
    """The totals of two sets of turns. `turns` and `asked_for_tools` are of both together."""
    fields = Totals.__struct_fields__
    totals = Totals(**{name: _plus(getattr(one, name), getattr(other, name)) for name in fields})
    for name in ("context_missing", "unpriced_models"):
        setattr(totals, name, sorted(set(getattr(totals, name))))
    for name in ("kinds", "tools", "turns_not_observed"):
        setattr(totals, name, dict(sorted(getattr(totals, name).items())))
    totals.exit_codes = totals.exit_codes or []
    for name in observed.COUNTS:
        setattr(totals, name, getattr(totals, name) or 0)
    return _settled(totals, turns, asked_for_tools=asked_for_tools)


def _plus(one: Any, other: Any) -> Any:
    if one is None or other is None:
        return other if one is None else one
    if isinstance(one, dict):
        return {key: _plus(one.get(key), other.get(key)) for key in one | other}
    if isinstance(one, msgspec.Struct):
        return type(one)(*map(_plus, *map(msgspec.structs.astuple, (one, other))))
    if isinstance(one, bool):
        return one or other
    return round(one + other, 10) if float in (type(one), type(other)) else one + other


def _settled(totals: _T, turns: int, *, asked_for_tools: bool) -> _T:
    unseen = totals.turns_not_observed
    totals.unseen = list(unseen)
    missed_all = asked_for_tools and not totals.tool_calls
    # A count that is only a lower bound says nothing when it is zero.
    for fact in _NULL_IF_UNSEEN.intersection(unseen):
        is_unknown = unseen[fact] == turns or (fact in observed.TOOL_COUNTS and missed_all)
        if is_unknown and not getattr(totals, fact):
            setattr(totals, fact, None)
    return totals


def is_cut_short(span: Span) -> bool:
    stopped = span.outcome == "cancelled" or span.state == "unfinished"
    return stopped and span.kind in ("model", "tool") and span.status != "error"


def error_type(span: Span) -> str:
    return text(span.attributes.get(names.ERROR_TYPE)) or "unknown"


def exit_codes(turn: Turn) -> list[int]:
    spans = [span for span in turn.spans if span.exit_code and span.kind != "hook"]
    if len(spans) > 1 and all(span.start is not None for span in spans):
        spans.sort(key=attrgetter("start"))
    if turn.command_failed and turn.wrapper:
        spans.append(turn.wrapper)
    return [span.exit_code for span in spans if span.exit_code]


def _count_spans(totals: Totals, spans: list[Span]) -> None:
    tools = totals.tools
    decided: set[str | None] = set()
    for span in reversed(spans):
        kind = span.kind
        if kind == "tool":
            name = span.label or span.name
            counts = tools.get(name) or tools.setdefault(name, ToolCounts())
            counts.calls += 1
            if span.permission == "deny":
                counts.denied += 1
            elif span.status == "error":
                counts.failed += 1
        elif kind == "skill":
            status = text(span.attributes.get(names.SKILL_STATUS))
            status = status or ("failed" if span.status == "error" else "loaded")
            _bump(totals.skills, span.label or span.name, status)
        if span.permission is not None:
            # A tool repeats the decision of its wait.
            if span.span_id not in decided and names.PERMISSION_WAIT not in span.attributes:
                _bump(totals.permissions, span.permission, span.permission_by or "unknown")
            decided.add(span.parent_id)
        if span.status == "error":
            totals.error_spans += 1
        elif span.outcome or span.state != "ended":
            totals.cut_short_calls += is_cut_short(span)
        if span.state != "ended":
            totals.running += span.state == "running"
            totals.unfinished += span.state == "unfinished"
        if span.noted:
            _count_noted(totals, span.attributes)
    totals.tools = dict(sorted(tools.items()))
    totals.context_missing = sorted(set(totals.context_missing))
    totals.failed_tool_calls = sum(counts.failed for counts in tools.values())
    totals.denied_tool_calls = sum(counts.denied for counts in tools.values())


def _count_noted(totals: Totals, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        if key == names.RETRY_OF:
            totals.retries += 1
        elif key == names.SYNTHETIC:
            totals.synthetic |= value is True
        elif key == names.RETRIES:
            totals.retries += count(value) or 0
        elif key == names.MESSAGES:
            totals.messages = (totals.messages or 0) + (count(value) or 0)
        elif key == names.HOOK_BLOCKED:
            totals.blocked_hooks += value is True
        elif key == names.COVERAGE_RISK:
            totals.coverage_risks += value is True
        elif key == names.ERROR_ATTRIBUTION:
            totals.attributions += value != "unknown"
        elif key == names.CONTEXT_MISSING:
            totals.context_missing += texts(value)
        elif key == names.LINES_ADDED and attributes.get(names.EDIT_ACCEPTED) is not False:
            totals.lines_added = (totals.lines_added or 0) + (count(value) or 0)
        elif key == names.LINES_REMOVED and attributes.get(names.EDIT_ACCEPTED) is not False:
            totals.lines_removed = (totals.lines_removed or 0) + (count(value) or 0)


def _bump(counts: dict[str, dict[str, int]], outer: str, inner: str) -> None:
    group = counts.setdefault(outer, {})
    group[inner] = group.get(inner, 0) + 1


def _sum(values: Iterable[float | None]) -> float | None:
    seen = [value for value in values if value is not None]
    return round(sum(seen), 6) if seen else None
