"""Groups spans, given in any order, into turns, and gives them their reviews. Nothing recurses."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import attrgetter

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes, Log
from agent_otel.runs import counting
from agent_otel.runs.formats import registry
from agent_otel.runs.spans import Review, Span, Turn
from agent_otel.runs.wrappers import is_wrapper
from agent_otel.semantics.coerce import text

_HOLDERS = frozenset(
    {"interaction", "agent", "subagent", "model", "tool", "execution", "permission_wait", "hook"}
)
_AGENT_WORK = frozenset({"interaction", "agent", "subagent", "model", "tool"})
_start = attrgetter("start")


class _Group:
    """The spans of one future turn, in tree order."""

    __slots__ = ("head", "holders", "spans", "wrapper")

    def __init__(self, head: Span | None, wrapper: Span | None) -> None:
        self.head = head
        self.wrapper = wrapper
        self.spans: list[Span] = []
        self.holders: list[Span | None] = []


def group(spans: Iterable[Span]) -> tuple[list[Turn], list[Span]]:
    """Return the turns, and the spans that belong to none. A repeated span counts once."""
    traces: dict[str, list[Span]] = {}
    for span in spans:
        try:
            traces[span.trace_id].append(span)
        except KeyError:
            traces[span.trace_id] = [span]
    turns: list[Turn] = []
    loose: list[Span] = []
    for trace_id in list(traces):
        groups = _groups(traces.pop(trace_id))
        alone = len(groups) == 1
        for found in groups:
            if found.head or _is_work(found, alone=alone):
                turns.append(_turn(found))
                continue
            for span in found.spans:
                if _repeats_another_turns(span, found):
                    span.kind = "detail"
            loose += found.spans
    return turns, loose


def without_housekeeping(
    turns: list[Turn], loose: list[Span], *, beside_agents: bool
) -> tuple[list[Turn], list[Span]]:
    """Beside an agent's turns, a trace with no agent or call is none. A `run` is judged alone.

    `beside_agents` says that another part of the same source has such turns.
    """
    plain = {turn for turn in turns if is_plain(turn)}
    if not plain:
        return turns, loose
    agents = [turn for turn in turns if turn not in plain and not is_wrapper(turn.root)]
    runs = {span.prompt_id for turn in agents for span in (turn.root, turn.wrapper) if span}
    runs.update([None] * (beside_agents or bool(agents)))
    dropped = {turn for turn in plain if turn.root.prompt_id in runs}
    loose += (span for turn in turns if turn in dropped for span in turn.spans)
    return [turn for turn in turns if turn not in dropped], loose


def is_plain(turn: Turn) -> bool:
    """Whether other libraries made all of it, with no agent or call."""
    return not any(map(is_agent_work, turn.spans))


def is_agent_work(span: Span) -> bool:
    return span.origin.scope is None or span.kind in _AGENT_WORK or span.usage is not None


def _groups(spans: list[Span]) -> list[_Group]:
    groups = _walk(spans)
    if len(groups) == 1:
        return groups
    prompt_ids = {found.spans[0].prompt_id for found in groups} - {None}
    if len(prompt_ids) == 1 and not any(found.head for found in groups):
        # One prompt's trace, in which only some spans name the prompt.
        for span in spans:
            span.prompt_id, span.depth = next(iter(prompt_ids)), 0
        return _walk(spans)
    return _merge(groups)


def _children(spans: list[Span]) -> dict[str | None, list[Span]]:
    """Each span's children by start, with the tops under None."""
    by_id = {span.span_id: span for span in spans}
    if len(by_id) < len(spans):
        by_id.update((span.span_id, span) for span in spans if span.state == "ended")
        # A host's provider may have sent its spans to `run`, beside what we counted of them.
        by_id.update(
            (span.span_id, span) for span in spans if span.recorded_here and span.state == "ended"
        )
        spans = list(by_id.values())
    if None not in [span.start for span in spans]:
        spans.sort(key=_start)
    children: dict[str | None, list[Span]] = {}
    for span in spans:
        parent_id = span.parent_id
        if parent_id not in by_id:
            ancestor = span.attributes.get(names.ANCESTOR_ID)
            parent_id = ancestor if isinstance(ancestor, str) and ancestor in by_id else None
        if parent_id in children:
            children[parent_id].append(span)
        else:
            children[parent_id] = [span]
    return children


def _walk(spans: list[Span]) -> list[_Group]:
    """Split one trace at its outermost interactions, and the rest of it by prompt id."""
    children = _children(spans)
    groups: list[_Group] = []
    outside: dict[str | None, _Group] = {}
    while children:
        # Parents that form a cycle have no top, so it is broken at an arbitrary span.
        if None not in children:
            children[None] = children.pop(next(iter(children)))
            for span in children[None]:
                span.parent_id = None
        tops = children.pop(None)
        # Each level: the spans left, their parent, its group, their holder and their wrapper.
        stack: list[tuple[Iterator[Span], Span | None, _Group | None, Span | None, Span | None]]
        stack = [(iter(tops), None, None, None, None)]
        while stack:
            siblings, parent, above, holder, wrapper = stack[-1]
            for span in siblings:
                if parent is not None:
                    if span.prompt_id is None:
                        span.prompt_id = parent.prompt_id
                    if span.session_id is None:
                        span.session_id = parent.session_id
                found = above
                inner_wrapper = wrapper
                if found is None or found.head is None:
                    if span.kind == "interaction" and not is_wrapper(span):
                        groups.append(found := _Group(span, wrapper))
                    else:
                        if span.kind == "interaction":
                            inner_wrapper = span
                        found = outside.get(span.prompt_id)
                        if found is None:
                            groups.append(found := _Group(None, wrapper))
                            outside[span.prompt_id] = found
                found.spans.append(span)
                if found is above and parent is not None:
                    span.depth = parent.depth + 1
                    inner_holder = holder
                else:
                    inner_holder = None
                found.holders.append(inner_holder)
                if below := children.pop(span.span_id, None):
                    if span.kind in _HOLDERS or span.usage:
                        inner_holder = span
                    stack.append((iter(below), span, found, inner_holder, inner_wrapper))
                    break
            else:
                stack.pop()
    return groups


def _merge(groups: list[_Group]) -> list[_Group]:
    """Return to each interaction the spans of its prompt that a missing parent cut off."""
    owners: dict[str | None, _Group] = {}
    kept = []
    for found in sorted(groups, key=lambda found: found.head is None):
        prompt_id = found.spans[0].prompt_id
        owner = owners.get(prompt_id) if prompt_id else None
        if owner is not None and _belongs(found, owner):
            owner.spans += found.spans
            owner.holders += found.holders
        else:
            kept.append(found)
            if found.head:
                owners[prompt_id] = found
    return kept


def _belongs(found: _Group, owner: _Group) -> bool:
    if found.head is None:
        return not is_wrapper(found.spans[0])
    if found.head.attributes.get(names.RESUMED):
        return True
    # A subagent beneath a program that is not traced: another parent, within the owner's time.
    head = owner.spans[0]
    within = (head.start or 0) <= (found.head.start or 0) < (head.end or 0)
    return within and found.head.parent_id not in (None, head.parent_id)


def _is_work(found: _Group, *, alone: bool) -> bool:
    """Whether spans with no interaction deserve a turn. `alone`: their trace has no other."""
    top = found.spans[0]
    if names.LOOSE in top.attributes:
        return False
    calls = [span for span in found.spans if span.kind in ("model", "tool") or span.usage]
    if calls and all(_repeats_another_turns(call, found) for call in calls):
        return False
    if calls:
        return True
    if alone:  # A client traces its housekeeping too, and a framework the making of an agent.
        return top.origin.client is None and not top.name.startswith("create_agent")
    if found.wrapper is not None and top.prompt_id != found.wrapper.prompt_id:
        return any(span.kind == "agent" for span in found.spans)
    return top.kind not in ("other", "interaction", "agent", "step")


def _repeats_another_turns(span: Span, found: _Group) -> bool:
    """Two libraries may each have made a trace of one call."""
    duplicates = span.counted.duplicates if span.counted and span.usage is None else ()
    return bool(duplicates) and not any(other.span_id in duplicates for other in found.spans)


def _turn(found: _Group) -> Turn:
    spans, holders = found.spans, found.holders
    root = found.head or _root(spans, holders)
    parts = [root]
    start = end = None
    for span in spans:
        if span.noted and span.attributes.get(names.RESUMED) and span.prompt_id == root.prompt_id:
            parts.append(span)
        if span.start is not None and (start is None or span.start < start):
            start = span.start
        if span.end is not None and (end is None or span.end > end):
            end = span.end
    last_part = max(parts, key=lambda part: part.start or 0) if len(parts) > 1 else root
    turn = Turn(root, spans, holders, last_part, start, end, found.wrapper)
    for client in filter(None, {span.client for span in spans}):
        if amend := registry.CLIENTS[client].amend_turn:
            amend(turn)
    counting.count_once(turn, resumed=len(parts) > 1)
    return turn


def _root(spans: list[Span], holders: list[Span | None]) -> Span:
    """The only outermost agent if there is just one, else the first top span."""
    top = spans[0]
    if top.kind in ("agent", "interaction"):
        return top
    agents = [
        span
        for span, holder in zip(spans, holders, strict=True)
        if holder is None and span.kind == "agent"
    ]
    return agents[0] if len(agents) == 1 else top


def assign_reviews(logs: list[Log], turns: list[Turn]) -> None:
    """An id may be used again, so a review is of the latest turn with that id that came before it.

    `turns` are oldest first. Of several reviews of one turn, the latest stands.
    """
    given = sorted((log for log in logs if log.name == names.EVENT_REVIEW), key=attrgetter("time"))
    attempts: dict[str | None, list[Turn]] = {}
    for turn in turns if given else ():
        attempts.setdefault(turn.id, []).append(turn)
    for log in given:
        same_id = attempts.get(text(log.attributes.get(names.PROMPT_ID)), [])
        if before := bisect_right(same_id, log.time, key=lambda turn: turn.start or turn.end or 0):
            _review(same_id[before - 1], log.attributes)


def with_stated_review(turn: Turn) -> Turn:
    """A portable file has no log events, so it carries a review on the turn's root."""
    _review(turn, turn.root.attributes)
    return turn


def _review(turn: Turn, said: Attributes) -> None:
    if outcome := text(said.get(names.REVIEW_OUTCOME)):
        turn.review = Review(outcome, text(said.get(names.REVIEW_REASON)))
