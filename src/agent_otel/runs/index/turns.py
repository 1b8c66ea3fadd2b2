"""`agent_otel.read()`: recorded turns, for a program of your own."""

import logging
import os
from collections.abc import Iterator

import msgspec

from agent_otel.runs.facts import Facts, facts_of
from agent_otel.runs.findings import Finding, findings_of
from agent_otel.runs.index.selection import Selection, select
from agent_otel.runs.spans import Span
from agent_otel.runs.windows import Moment, window


class Turn(Facts, kw_only=True):
    """One turn's facts, with its spans, depth first, and its findings."""

    spans: list[Span]  # type: ignore[assignment]
    findings: list[Finding]


def read(
    *sources: str | os.PathLike[str], since: Moment = None, until: Moment = None, all: bool = False
) -> Iterator[Turn]:
    """The turns of files, folders or ids, as the commands take them. With none, of the journal.

    `since` and `until` take "7d", "12h", a local date or time, or a `timedelta`. `all` reads the
    journals of all worktrees. What cannot be read raises `agent_otel.types.SourceError`.
    """
    source = select([os.fspath(each) for each in sources], all, window(since, until))
    return _turns(source._replace(notify=logging.getLogger("agent_otel").warning))


def _turns(source: Selection) -> Iterator[Turn]:
    for run in source.runs():
        for turn in run.turns:
            fields = msgspec.structs.asdict(facts_of(turn))
            fields.update(spans=turn.spans, findings=findings_of(turn))
            yield Turn(**fields)
