"""What becomes of the span of `agent-otel run`. Where the program has turns, they are the turns."""

from agent_otel import conventions as names
from agent_otel.runs.spans import Span, Turn


def is_wrapper(span: Span) -> bool:
    return span.noted and bool(span.attributes.get(names.WRAPPER))


def settle(turns: list[Turn], loose: list[Span]) -> tuple[list[Turn], list[Span]]:
    """Give each wrapper's turns its failure, and drop its own if that is empty.

    `turns` are oldest first.
    """
    own = {turn.root: turn for turn in turns if is_wrapper(turn.root)}
    by_id: dict[str | None, list[Span]] = {}
    for wrapper in (*own, *filter(is_wrapper, loose)):
        by_id.setdefault(wrapper.prompt_id, []).append(wrapper)
    if not by_id:
        return turns, loose
    last: dict[Span, Turn] = {}
    for turn in turns:
        if turn.wrapper is None and turn.root not in own:
            # Most SDKs ignore TRACEPARENT. Their traces have the run's id, which may be used again.
            around = (each for each in by_id.get(turn.root.prompt_id, ()) if _covers(each, turn))
            turn.wrapper = next(around, None)
        if turn.wrapper is not None:
            last[turn.wrapper] = turn
    empty = set()
    for wrapper, turn in last.items():
        if wrapper in own and any(
            span.kind in ("model", "tool") or span.usage for span in own[wrapper].spans
        ):
            continue
        turn.command_failed = wrapper.status == "error" and not turn.failed
        if wrapper in own:
            empty.add(own[wrapper])
            loose += own[wrapper].spans
    return [turn for turn in turns if turn not in empty], loose


def _covers(wrapper: Span, turn: Turn) -> bool:
    is_over = wrapper.state == "ended" and (wrapper.end or 0) < (turn.start or 0)
    return (wrapper.start or 0) <= (turn.start or 0) and not is_over
