"""Makes each call count once, however many spans describe it.

A framework, an instrumentor and an SDK may each open a span for one model call, and an agent's
span may repeat their sum. After `count_once` a call is one span of its kind, the others are of
kind "detail", and every token is on one span.
"""

from __future__ import annotations

from itertools import pairwise

from msgspec.structs import astuple

from agent_otel import conventions as names
from agent_otel.runs import dialects
from agent_otel.runs.spans import NO_USAGE, Span, Usage, total_usage, usage_without


def count_once(spans: list[Span], holders: list[Span | None], *, resumed: bool) -> None:
    """Settle one turn's spans, given in tree order with the call that encloses each."""
    # A portable file's author has already said which spans are calls.
    stated = spans[0].origin.format == "portable"
    inner_calls: dict[Span, list[Span]] = {}
    has_totals = has_arguments = has_shadows = False
    for span, holder in zip(reversed(spans), reversed(holders), strict=True):
        kind = span.kind
        if kind == "model":
            if stated:
                continue
            calls = _merge_models(span, inner_calls.pop(span)) if span in inner_calls else [span]
            if holder is not None and holder.kind in ("model", "agent"):
                inner_calls.setdefault(holder, []).extend(calls)
            has_shadows = has_shadows or span.shadowed
            continue
        if span.usage is not None and kind != "usage":
            has_totals = True
        if span.arguments_hash is not None:
            has_arguments = True
        if holder is None:
            continue
        if holder.kind == "tool":
            _inform_tool(holder, span, stated=stated)
        elif holder.shadowed and span in inner_calls:
            # Our model span is around an SDK's own agent loop.
            inner_calls.setdefault(holder, []).extend(inner_calls.pop(span))
    if has_shadows:
        _defer_to_claude_code(spans)
    if not stated:
        _count_ids_once(spans, resumed=resumed)
    if has_arguments:
        _mark_repeats(spans)
    if has_totals:
        _drop_totals(spans, holders)


def _count_ids_once(spans: list[Span], *, resumed: bool) -> None:
    calls = [span for span in spans if span.call_id is not None]
    if len({span.call_id for span in calls}) == len(calls):
        return
    by_id: dict[tuple[str, str | None], Span] = {}
    for span in calls:
        if span.kind in ("model", "tool"):
            key = (span.kind, span.call_id)
            if (earlier := by_id.setdefault(key, span)) is not span:
                by_id[key] = _same_id(earlier, span, resumed=resumed)


def _defer_to_claude_code(spans: list[Span]) -> None:
    """Our adapter for its SDK reports the same calls beside the client's spans, not above them."""
    ancestors: list[Span] = []
    theirs: dict[Span | None, list[Usage]] = {}
    ours: list[tuple[Span, Span | None]] = []
    for span in spans:
        # The nearest interaction of ours, at each depth.
        above = ancestors[span.depth - 1] if span.depth else span
        is_turn = span.kind == "interaction" and span.name != dialects.CLAUDE_TURN
        ancestors[span.depth :] = [span if is_turn else above]
        if span.name == "claude_code.llm_request" and span.usage:
            theirs.setdefault(above, []).append(span.usage)
        elif span.shadowed and span.kind == "model" and span.usage:
            ours.append((span, above))
    totals = {above: total_usage(parts) for above, parts in theirs.items()}
    for span, turn in ours:
        if turn in totals:
            span.kind, span.usage = "detail", usage_without(span.usage or NO_USAGE, totals[turn])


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
    elif part.kind == "execution" and part.status == "error" and tool.name == "claude_code.tool":
        tool.status = "ok" if tool.permission == "deny" else "error"
    if part.exit_code is not None and part.exit_code == tool.exit_code:
        part.exit_code = None


def _merge_tools(call: Span, other: Span) -> None:
    other.kind = "detail"
    call.call_id = call.call_id or other.call_id
    if other.permission == "deny":
        call.permission, call.status = "deny", "ok"
    elif other.status == "error":
        call.status = "error"


def _merge_models(outer: Span, inner: list[Span]) -> list[Span]:
    """Return the calls among a model span and the model calls directly beneath it."""
    beneath = total_usage([call.usage for call in inner if call.usage])
    own = outer.usage or NO_USAGE
    if not _agree(own, beneath) and not any(
        (outer.call_id and call.call_id == outer.call_id) or _agree(own, call.usage or NO_USAGE)
        for call in inner
    ):
        return [outer]
    if len(inner) == 1:
        _absorb(outer, inner[0])
        return [outer]
    outer.kind = "detail"
    outer.usage = usage_without(own, beneath)
    return inner


def _agree(one: Usage, other: Usage) -> bool:
    pairs = ((one.input_tokens, other.input_tokens), (one.output_tokens, other.output_tokens))
    known = [left == right for left, right in pairs if left is not None and right is not None]
    return any(known) or not known


def _absorb(call: Span, other: Span) -> None:
    """Move what `other` knows onto `call`. A count cut short is the smaller of the two."""
    if call.usage and other.usage:
        pairs = zip(astuple(call.usage), astuple(other.usage), strict=True)
        call.usage = Usage(*(b if a is None else a if b is None else max(a, b) for a, b in pairs))
    else:
        call.usage = call.usage or other.usage
    call.model = call.model or other.model
    call.provider = other.provider or call.provider
    call.call_id = call.call_id or other.call_id
    other.kind, other.usage = "detail", None


def _same_id(earlier: Span, later: Span, *, resumed: bool) -> Span:
    """Settle two spans that share an id, and return the one that a third is compared with."""
    if earlier.kind == "model":
        _absorb(earlier, later)
        return earlier
    if earlier.origin.scope != later.origin.scope:
        _merge_tools(earlier, later)
        return earlier
    # A call that waited for approval is opened again on resuming. Otherwise an id that comes
    # back is a retry, or a provider that numbers each response's calls from zero.
    if resumed and earlier.status != "error" and earlier.label == later.label:
        earlier.kind = "detail"
    return later


def _mark_repeats(spans: list[Span]) -> None:
    """Say of other libraries' tool calls what our recorder says of ours."""
    repeats = 0
    for earlier, call in pairwise(span for span in spans if span.kind == "tool"):
        same = (call.label, call.arguments_hash) == (earlier.label, earlier.arguments_hash)
        repeats = repeats + 1 if same and call.arguments_hash is not None else 0
        if repeats:
            call.attributes = {**call.attributes, names.TOOL_REPEATS: repeats}
            call.noted = True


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
