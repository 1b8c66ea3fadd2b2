"""Gives each review to its turn."""

from __future__ import annotations

from bisect import bisect_right
from operator import attrgetter

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes, Log
from agent_otel.runs.spans import Review, Turn
from agent_otel.semantics.coerce import text


def assign(logs: list[Log], turns: list[Turn]) -> None:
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


def with_stated(turn: Turn) -> Turn:
    """A portable file has no log events, so it carries a review on the turn's root."""
    _review(turn, turn.root.attributes)
    return turn


def _review(turn: Turn, said: Attributes) -> None:
    if outcome := text(said.get(names.REVIEW_OUTCOME)):
        turn.review = Review(outcome, text(said.get(names.REVIEW_REASON)))
