"""Zero or not seen: a count is 0 only if something would have seen such a call."""

from collections import Counter
from typing import Final

from agent_otel import conventions as names
from agent_otel.runs.spans import Span, Turn
from agent_otel.semantics.coerce import count, texts

TOOL_COUNTS: Final = ("tool_calls", "failed_tool_calls", "denied_tool_calls")
COUNTS: Final = ("model_calls", *TOOL_COUNTS, "steps")
REPEATS: Final = "repeated_calls"
ATTRIBUTES: Final = (
    names.UNSEEN,
    names.WATCHED,
    names.ANSWER_CALLS,
    names.TOOL_CALLS_HIDDEN,
    names.WAITING_CALLS,
)
_MAY_BE_STATED: Final = frozenset({*COUNTS, "exit_codes", REPEATS})


def unseen_in(turn: Turn) -> list[str]:
    """The facts of `turn` that are unknown, or known only as a lower bound."""
    unseen: set[str] = set()
    tools: list[Span] = []
    waiting: set[str | None] = set()
    models = requested = shown_otherwise = 0
    watched = may_hide_tools = False
    for span, holder in zip(turn.spans, turn.holders, strict=True):
        kind = span.kind
        if kind == "model":
            models += 1
            requested += span.tools_requested
        elif kind == "tool":
            tools.append(span)
        elif kind in ("handoff", "skill", "subagent") and requested:
            # A model asks for these by a tool call, which may have no span beside theirs.
            shown_otherwise += holder is None or holder.kind not in ("tool", "execution")
        elif kind == "detail" and span.outcome == "suspended":
            waiting.add(span.call_id)
        if span.client:
            watched = True
        if span.noted:
            get = span.attributes.get
            unseen.update(texts(get(names.UNSEEN)))
            requested -= count(get(names.ANSWER_CALLS)) or 0
            waiting.update(texts(get(names.WAITING_CALLS)))
            watched |= get(names.WATCHED) is True
            may_hide_tools |= get(names.TOOL_CALLS_HIDDEN) is True
    if waiting:
        shown_otherwise += len(waiting.difference(tool.call_id for tool in tools))
    if not models and (tools or not watched):
        unseen.add("model_calls")
    saw_no_tool = not tools and (may_hide_tools or not (models or watched))
    if saw_no_tool or requested > len(tools) + shown_otherwise:
        unseen.update(TOOL_COUNTS)
    if not unseen.isdisjoint(("model_calls", "tool_calls")):
        unseen.add("steps")
    if len(tools) > 1 and _may_hide_repeats(tools):
        unseen.add(REPEATS)
    return sorted(unseen & _MAY_BE_STATED)


def _may_hide_repeats(tools: list[Span]) -> bool:
    """Whether another library shows two calls of one tool without their arguments."""
    blind = [
        tool.label
        for tool in tools
        if tool.origin.scope
        and tool.arguments_hash is None
        and names.TOOL_REPEATS not in tool.attributes
    ]
    return len(blind) > 1 and max(Counter(blind).values()) > 1
