"""Makes each call count once, however many spans describe it.

Where a recorder has decided that, its decision is followed. After `count_once` a call is one span
of its kind, the others are of kind "detail", and every token is on one span.
"""

from collections import defaultdict

from agent_otel import conventions as names
from agent_otel.runs.spans import Span, Turn, callers
from agent_otel.semantics.calls import BOUNDARIES, Call, Latest, same_calls
from agent_otel.semantics.repeats import LastCall
from agent_otel.semantics.usage import NO_USAGE, Usage, remainder, total_usage, usage_without

# A call is compared with so many model spans above it, which keeps the work linear.
_MOST_ABOVE = 8
# What a second span of a tool call may add to the first.
_TOLD = (names.TOOL_ARGUMENT_PREFIX, names.ERROR_TYPE, names.TOOL_REPEATS)


def count_once(turn: Turn, *, resumed: bool) -> None:
    spans, holders = turn.spans, turn.holders
    # A portable file's author has already said which spans are calls.
    stated = spans[0].origin.format == "portable"
    has_totals = has_arguments = has_nested = False
    libraries = set()
    for span, holder in zip(reversed(spans), reversed(holders), strict=True):
        if span.origin.scope is not None:
            libraries.add(span.origin.scope)
        if span.outcome == "suspended" and span.kind == "tool":
            span.kind = "detail"  # It has not run. If it is resumed, it has another span.
        if span.usage is not None and span.kind not in ("model", "usage"):
            has_totals = True
        if span.arguments_hash is not None:
            has_arguments = True
        if span.counted is not None and span.counted.duplicates:
            has_nested = True
        if holder is None:
            continue
        if holder.kind == "model":
            has_nested = True
        elif holder.kind == "tool" and span.kind != "model":
            _inform_tool(holder, span, stated=stated)
    ids = [span.call_id for span in spans if span.call_id is not None]
    has_equal_ids = len(set(ids)) < len(ids)
    if not stated and (has_nested or has_equal_ids):
        _follow_recorder(spans)
        _merge_models(turn)
        _merge_tools_by_id(spans, resumed=resumed)
    if libraries and not stated:
        _merge_side_by_side(spans)
    if has_arguments:
        _mark_repeats(turn)
    if has_totals:
        _drop_totals(spans, holders)


def _follow_recorder(spans: list[Span]) -> None:
    """Gather each call on the first of its spans in the tree. Each has only what it adds."""
    places = {span.span_id: place for place, span in enumerate(spans)}
    for span in spans:
        duplicates = span.counted.duplicates if span.counted else ()
        if len(duplicates) == 1 and duplicates[0] in places:
            first, last = sorted((places[duplicates[0]], places[span.span_id]))
            places[duplicates[0]] = first
            spans[first].kind = spans[last].kind = "model"
            _absorb(spans[first], spans[last], spans[last].usage)
        elif duplicates:
            span.kind = "detail"


def _merge_models(turn: Turn) -> None:
    """Settle the model spans that no one recorder saw together."""
    above: dict[Span | None, list[Span]] = {}
    for span, holder in zip(turn.spans, turn.holders, strict=True):
        if holder is not None and holder.kind not in BOUNDARIES:
            outer = above.get(holder, [])
            above[span] = [holder, *outer][:_MOST_ABOVE] if holder.kind == "model" else outer
    beneath: defaultdict[Span, list[Call]] = defaultdict(list)
    by_id: dict[str | None, Call] = {}
    spans: dict[Call, Span] = {}

    def undecided(span: Span, calls: list[Call]) -> list[Call]:
        recorder = span.counted and span.origin.writer
        return [
            call
            for call in calls
            if (other := spans[call]).kind == "model"
            and not (recorder and other.counted and other.origin.writer == recorder)
        ]

    for span in reversed([span for span in turn.spans if span.kind == "model"]):
        call = Call(
            span.span_id, span.usage or NO_USAGE, {span.call_id} - {None}, span.origin.scope
        )
        others = undecided(span, [by_id[span.call_id]] if span.call_id in by_id else [])
        same = same_calls(call, undecided(span, beneath.pop(span, [])), others)
        if len(same) > 1:
            left = remainder(call.usage, total_usage([each.usage for each in same]))
            span.kind, span.usage = "detail", None if left == NO_USAGE else left
            continue
        for each in same:
            _absorb(span, spans[each], remainder(each.usage, call.usage))
            call.usage, call.ids = span.usage or NO_USAGE, {*call.ids, *each.ids}
        spans[call] = span
        by_id.update(dict.fromkeys(call.ids, call))
        for outer_span in above.get(span, ()):
            beneath[outer_span].append(call)


def _merge_side_by_side(spans: list[Span]) -> None:
    """Settle the calls that two libraries report with neither span beneath the other."""
    calls = [span for span in spans if span.kind in ("model", "tool") and span.end and span.start]
    if len({span.origin.scope for span in calls}) < 2:
        return
    latest: defaultdict[str | None, Latest] = defaultdict(Latest)
    first: dict[Call, Span] = {}
    for span in sorted(calls, key=lambda span: span.end or 0):
        if span.kind == "model" and span.counted:  # A recorder has looked already.
            continue
        ids, library = {span.call_id} - {None}, span.origin.scope
        call = Call(
            span.span_id, span.usage or NO_USAGE, ids, library, span.start or 0, span.end or 0
        )
        if (twin := next(iter(latest[span.tool_name].note(call)), None)) is None:
            first[call] = span
            continue
        # A span of ours stays the call.
        kept, other = (span, first[twin]) if library is None else (first[twin], span)
        if span.kind == "tool":
            _merge_tools(kept, other)
        else:
            _absorb(kept, other, remainder(other.usage or NO_USAGE, kept.usage or NO_USAGE))
        first[twin] = kept


def _absorb(call: Span, other: Span, adds: Usage | None) -> None:
    usage = total_usage([call.usage or NO_USAGE, adds or NO_USAGE])
    call.usage = None if usage == NO_USAGE else usage
    # The span that is nearer to the request knows it better.
    call.model = other.model or call.model
    call.requested_model = other.requested_model or call.requested_model
    call.one_hour_writes = call.one_hour_writes or other.one_hour_writes
    call.tools_requested = max(call.tools_requested, other.tools_requested)
    call.provider = other.provider or call.provider
    call.call_id = call.call_id or other.call_id
    other.kind, other.usage = "detail", None


def _merge_tools_by_id(spans: list[Span], *, resumed: bool) -> None:
    by_id: dict[str, Span] = {}
    for span in spans:
        if span.kind != "tool" or span.call_id is None:
            continue
        earlier = by_id.setdefault(span.call_id, span)
        if earlier.origin.scope != span.origin.scope:
            _merge_tools(earlier, span)
        elif earlier is not span:
            by_id[span.call_id] = span
            # A call that waited for approval is opened again on resuming. Otherwise an id that
            # comes back is a retry, or a provider that numbers each response's calls from zero.
            if resumed and earlier.status != "error" and earlier.label == span.label:
                earlier.kind = "detail"


def _mark_repeats(turn: Turn) -> None:
    """Say of other libraries' tool calls what our recorder says of ours."""
    last: defaultdict[Span | None, LastCall] = defaultdict(LastCall)
    for span, caller in callers(turn).items():
        if span.kind == "tool" and (repeats := last[caller].note(span.label, span.arguments_hash)):
            span.attributes, span.noted = {**span.attributes, names.TOOL_REPEATS: repeats}, True


def _inform_tool(tool: Span, part: Span, *, stated: bool) -> None:
    if part.kind == "tool":
        # A framework's span and the harness's own, or a client's and its server's.
        same = part.call_id == tool.call_id if part.call_id and tool.call_id else None
        if same is None:
            same = part.label == tool.label and bool(part.origin.scope or tool.origin.scope)
        if same and not stated:
            _merge_tools(tool, part)
    elif part.permission == "deny":
        tool.permission = "deny"
        if not stated:
            tool.status = "ok"
    if part.exit_code is not None and part.exit_code == tool.exit_code:
        part.exit_code = None


def _merge_tools(call: Span, other: Span) -> None:
    other.kind = "detail"
    call.call_id = call.call_id or other.call_id
    if other.noted:
        told = {key: value for key, value in other.attributes.items() if key.startswith(_TOLD)}
        call.attributes, call.noted = {**told, **call.attributes}, True
    if other.permission == "deny":
        call.permission, call.status = "deny", "ok"
    elif other.status == "error":
        call.status = "error"


def _drop_totals(spans: list[Span], holders: list[Span | None]) -> None:
    """Keep a count on a span that is not a model call only if nothing beneath it has one."""
    beneath: dict[Span, Usage] = {}
    for span, holder in zip(reversed(spans), reversed(holders), strict=True):
        below = beneath.pop(span, None)
        if below and span.usage and span.kind not in ("model", "detail"):
            span.usage = usage_without(span.usage, below)
        if holder is not None and (below or span.usage):
            parts = [part for part in (below, span.usage, beneath.get(holder)) if part]
            beneath[holder] = total_usage(parts)
