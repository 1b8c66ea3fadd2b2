"""Many turns: their table, the short ids that select them, and what to say when there are none."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from operator import eq

from agent_otel.runs.audit import Summary
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.spans import Turn
from agent_otel.runs.windows import ALWAYS
from agent_otel.views import span_labels
from agent_otel.views.lines import Column, Line, Piece, table
from agent_otel.views.text import UNKNOWN, duration, moment, number, safe

_SHORTEST_ID = 8
_GENERATED = re.compile(r"[0-9a-f-]{16,}|.{25,}", re.IGNORECASE | re.DOTALL)
_FIRST_TRACE = """\
No turns have been recorded in this worktree. Wrap your agent's loop:

    from agent_otel import agent_trace

    with agent_trace.interaction():
        with agent_trace.tool("bash"):
            ...

or trace a program as it is:   agent-otel run -- COMMAND
or read a saved run:           agent-otel show FILE
or look in every worktree:     agent-otel list --all"""


def there_are_none(source: Selection) -> str:
    if source.window != ALWAYS:
        return "No turn started in that time."
    return "These sources hold no turns." if source.paths or source.ids else _FIRST_TRACE


def bring_up_to_now(turn: Turn) -> None:
    """A span whose writer is alive is known to be open at this moment, not only when it wrote."""
    now = time.time_ns()
    for span in turn.spans:
        if span.state == "running" and span.end is not None:
            span.end = max(span.end, now)
            turn.end = max(turn.end or 0, span.end)


def short_ids(turns: Sequence[Summary]) -> list[str]:
    """For each turn, a start of its id, or else of its trace id, that no other turn has.

    An id that a person chose, such as "prompt-12", stays whole. Turns that share both ids, as
    those of one `agent-otel run` may, go by their whole span ids.
    """
    uses = Counter(word for turn in turns for word in {turn.id, turn.trace_id})
    chosen = [turn.id if uses[turn.id] == 1 else turn.trace_id for turn in turns]
    needed = dict.fromkeys(chosen, _SHORTEST_ID)
    for pair in pairwise(sorted(needed, key=str.lower)):
        shared = sum(takewhile(bool, map(eq, *map(str.lower, pair))))
        for word in pair:
            needed[word] = max(needed[word], shared + 1)
    short = [word[: needed[word]] if _GENERATED.fullmatch(word) else word for word in chosen]
    return [
        start if uses[word] == 1 else turn.span_id
        for turn, word, start in zip(turns, chosen, short, strict=True)
    ]


def some_short_ids(turns: Sequence[Summary], places: Iterable[int]) -> dict[int, str]:
    """`short_ids` for a few of many turns. Only turns whose ids begin alike can change one."""

    def starts(turn: Summary) -> tuple[str, str]:
        return turn.id[:_SHORTEST_ID].lower(), turn.trace_id[:_SHORTEST_ID].lower()

    wanted = {start for place in places for start in starts(turns[place])}
    alike = {at: turn for at, turn in enumerate(turns) if not wanted.isdisjoint(starts(turn))}
    return dict(zip(alike, short_ids([*alike.values()]), strict=True))


def turn_table(turns: Sequence[Summary], width: int, ids: Sequence[str]) -> list[Line]:
    columns = [
        Column("ID", least=20),
        Column("STARTED", spare=2),
        Column("NAME", least=12, spare=1),
        Column("OUTCOME", least=18),
        Column("TIME", right=True, spare=1),
        Column("STEPS", right=True, spare=6),
        Column("ERRORS", right=True, spare=2),
        Column("TOKENS", right=True, spare=5),
        Column("COST", right=True, spare=3),
        Column("FINDINGS", right=True, spare=4),
    ]
    if len({turn.worktree for turn in turns} - {None}) > 1:
        columns.append(Column("WORKTREE", least=10, spare=1))
    rows = [
        [Piece(safe(short), "title"), *_cells(turn, narrow=width < 110)]
        for turn, short in zip(turns, ids, strict=True)
    ]
    return table(columns, rows, width)


def _cells(turn: Summary, *, narrow: bool) -> list[Piece]:
    outcome = span_labels.outcome(turn.outcome)
    if turn.reviewed_outcome not in (None, turn.outcome):
        reviewed = span_labels.outcome(str(turn.reviewed_outcome))
        outcome = Piece(f"{outcome.text}→{reviewed.text}", reviewed.tone)
    is_open = turn.outcome in ("running", "unfinished") and turn.duration_ms is not None
    started = moment(turn.start)
    if narrow:
        started = started[5:16] if started.startswith(time.strftime("%Y")) else started[:10]
    return [
        Piece(started, "quiet"),
        Piece(safe(turn.name, 60)),
        outcome,
        Piece((">" if is_open else "") + duration(turn.duration_ms)),
        Piece(span_labels.steps(turn)),
        Piece(number(turn.errors), "bad" if turn.errors else "quiet"),
        Piece(number(turn.tokens)),
        Piece(span_labels.cost(turn)),
        Piece(number(len(turn.findings)), "warn" if turn.findings else "quiet"),
        Piece(safe(os.path.basename(turn.worktree or UNKNOWN)), "quiet"),
    ]
