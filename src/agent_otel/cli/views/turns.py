"""Many turns: their table, the short ids that select them, and what to say when there are none."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from agent_otel.cli import terminal
from agent_otel.cli.terminal import UNKNOWN, duration, moment, money, number, safe
from agent_otel.cli.views import notes
from agent_otel.cli.views.lines import Column, Line, Piece, table
from agent_otel.runs.facts import facts_of
from agent_otel.runs.findings import findings_of
from agent_otel.runs.model import Turn
from agent_otel.runs.standing import turn_outcome

_SHORTEST_ID = 8
_GENERATED = re.compile(r"[0-9a-f-]{16,}|.{25,}", re.IGNORECASE | re.DOTALL)
_FIRST_TRACE = """\
No turns have been recorded in this worktree. Wrap your agent's loop:

    from agent_otel import agent_trace

    with agent_trace.interaction():
        with agent_trace.tool("bash"):
            ...

or trace a program as it is:   agent-otel run -- codex exec --json "..."
or read a saved run:           agent-otel show FILE
or look in every worktree:     agent-otel list --all"""


def say_there_are_none(sources: Sequence[str]) -> None:
    terminal.echo("These sources hold no turns." if sources else _FIRST_TRACE)


def short_ids(ids: Sequence[tuple[str, str]]) -> list[str]:
    """For each turn's id and trace id, a short start of one that tells it from the others.

    An id that a person chose, such as "prompt-12", stays whole.
    """
    uses = Counter(own for own, _ in ids)
    chosen = [own if uses[own] == 1 else trace_id for own, trace_id in ids]
    needed = dict.fromkeys(chosen, _SHORTEST_ID)
    for pair in pairwise(sorted(needed, key=str.lower)):
        shared = len(os.path.commonprefix([word.lower() for word in pair]))
        for word in pair:
            needed[word] = max(needed[word], shared + 1)
    return [word[: needed[word]] if _GENERATED.fullmatch(word) else word for word in chosen]


def turn_table(turns: Sequence[Turn], width: int, *, worktrees: bool) -> list[Line]:
    columns = [
        Column("ID"),
        Column("STARTED", spare=2),
        Column("NAME", least=12),
        Column("OUTCOME", least=17),
        Column("TIME", right=True, spare=1),
        Column("STEPS", right=True, spare=6),
        Column("ERRORS", right=True, spare=2),
        Column("TOKENS", right=True, spare=5),
        Column("COST", right=True, spare=3),
        Column("FINDINGS", right=True, spare=4),
    ]
    if worktrees:
        columns.append(Column("WORKTREE", least=10, spare=1))
    ids = short_ids([(turn.id, turn.root.trace_id) for turn in turns])
    started = [moment(turn.start) for turn in turns]
    if width < 110:
        # The year and the seconds give way to other columns.
        started = [said[5:-3] or said for said in started]
    rows = [
        [Piece(safe(short), "title"), Piece(when, "quiet"), *_cells(turn)]
        for turn, short, when in zip(turns, ids, started, strict=True)
    ]
    return table(columns, rows, width)


def _cells(turn: Turn) -> list[Piece]:
    facts = facts_of(turn)
    outcome = notes.outcome(turn_outcome(turn))
    if turn.review and turn.review.outcome != turn.outcome:
        reviewed = notes.outcome(turn.review.outcome)
        outcome = Piece(f"{outcome.text}→{reviewed.text}", reviewed.tone)
    counts = [n for n in (facts.usage.input_tokens, facts.usage.output_tokens) if n is not None]
    errors, findings = sum(facts.errors.values()), len(findings_of(turn))
    name = ": ".join(filter(None, (facts.agent, facts.task))) or facts.name
    worktree = turn.root.origin.worktree
    return [
        Piece(safe(name, 60)),
        outcome,
        Piece(duration(facts.duration_ms)),
        Piece(number(facts.steps)),
        Piece(number(errors), "bad" if errors else "quiet"),
        Piece(number(sum(counts) if counts else None)),
        Piece(money(facts.usage.cost_usd)),
        Piece(number(findings), "warn" if findings else "quiet"),
        Piece(safe(os.path.basename(worktree)) if worktree else UNKNOWN, "quiet"),
    ]
