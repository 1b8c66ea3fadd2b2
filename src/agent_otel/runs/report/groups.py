"""`report --by`: a row of counts for each day, session, model or other key."""

import functools
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, Final

import msgspec
from msgspec.structs import asdict, astuple

from agent_otel import conventions as names
from agent_otel.runs.facts import Facts, facts_of
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.prices import estimate
from agent_otel.runs.spans import Run, Span, Turn, ended_after_ms
from agent_otel.semantics.coerce import text
from agent_otel.semantics.usage import NO_USAGE, tidied, total

_PERIODS: Final = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_BRANCH: Final = "vcs.ref.head.name"
_REPOSITORY: Final = "vcs.repository.name"


class Group(msgspec.Struct):
    """None is a key that a turn lacks, or a count that no turn of the group shows."""

    key: str | None
    turns: int
    model_calls: int | None
    tool_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    estimated_cost_usd: float | None
    permission_wait_ms: float | None = None
    # The turns whose counts of calls are unknown, or only a lower bound.
    turns_not_observed: int = 0


def _stated(turn: Turn, *keys: str) -> str | None:
    root = turn.root
    said = (where.get(key) for where in (root.attributes, root.origin.resource) for key in keys)
    return next(filter(None, map(text, said)), None)


def _period(form: str, turn: Turn, facts: Facts) -> str | None:
    start = turn.start or turn.end
    return None if start is None else datetime.fromtimestamp(start // 10**9).strftime(form)


def _project(turn: Turn, facts: Facts) -> str | None:
    return _stated(turn, _REPOSITORY) or os.path.basename(turn.root.origin.worktree or "") or None


_OF_A_TURN: Final[dict[str, Callable[[Turn, Facts], str | None]]] = {
    **{name: functools.partial(_period, form) for name, form in _PERIODS.items()},
    "session": lambda turn, facts: facts.session_id,
    "project": _project,
    "branch": lambda turn, facts: _stated(turn, _BRANCH),
    "user": lambda turn, facts: _stated(turn, names.USER_ID, names.USER_HASH),
    "task": lambda turn, facts: facts.task,
}
KEYS: Final = (*_OF_A_TURN, "model", "tool")


def groups_of(source: Selection, by: str, *, estimate_cost: bool = False) -> list[Group]:
    """Periods are oldest first, and the others costliest first."""
    zone = zlib.crc32(ascii((time.tzname, time.timezone, os.environ.get("TZ"))).encode())
    name = f"by-{by}" + f"-{zone}" * (by in _PERIODS) + "-estimates" * estimate_cost
    reduce = functools.partial(_part_of, by, estimate_cost)
    detail = by in ("project", "branch", "user")
    found = source.reduced(name, reduce, list[Group], _merged, detail=detail)
    if by in _PERIODS:
        return sorted(found, key=lambda group: group.key or "")
    return sorted(found, key=_size)


def _size(group: Group) -> tuple[float, int, int, str]:
    cost = total(group.cost_usd, group.estimated_cost_usd) or 0
    return -cost, -(group.input_tokens or 0), -(group.tool_calls or 0), group.key or ""


def _part_of(by: str, estimate_cost: bool, run: Run) -> list[Group]:
    if estimate_cost:
        estimate.add(run.turns, everything=True)
    if by in _OF_A_TURN:
        return _merged([[_of_a_turn(by, turn) for turn in run.turns]])
    calls = _of_models if by == "model" else _of_tools
    return _merged([_one_turn(group) for group in _merged([calls(turn)])] for turn in run.turns)


def _of_a_turn(by: str, turn: Turn) -> Group:
    facts = facts_of(turn)
    return Group(
        _OF_A_TURN[by](turn, facts),
        1,
        facts.model_calls,
        facts.tool_calls,
        **asdict(facts.usage),
        estimated_cost_usd=facts.estimated_cost_usd,
        permission_wait_ms=facts.time.permission_wait_ms,
        turns_not_observed=int("steps" in facts.unseen),
    )


def _of_models(turn: Turn) -> Iterator[Group]:
    for span in turn.spans:
        if span.kind == "model" or span.usage:
            yield _of_a_span(span.model, span, model_calls=1 if span.kind == "model" else None)


def _of_tools(turn: Turn) -> Iterator[Group]:
    """A tool has the waits and the model calls that are beneath it, and not beneath another."""
    path: list[Span | None] = [None]
    for span in turn.spans:
        tool = span if span.kind == "tool" else path[span.depth]
        path[span.depth + 1 :] = [tool]
        if tool is not None:
            group = _of_a_span(tool.label or tool.name, span, 1 if span.kind == "model" else None)
            group.tool_calls = int(span is tool)
            if span.kind == "permission_wait":
                group.permission_wait_ms = ended_after_ms(span)
            yield group


def _of_a_span(key: str | None, span: Span, model_calls: int | None) -> Group:
    usage = asdict(span.usage or NO_USAGE)
    return Group(key, 0, model_calls, None, **usage, estimated_cost_usd=span.estimated_cost_usd)


def _one_turn(group: Group) -> Group:
    return msgspec.structs.replace(group, turns=1)


def _merged(parts: Iterable[Iterable[Group]]) -> list[Group]:
    found: dict[str | None, Group] = {}
    for group in (group for part in parts for group in part):
        if (before := found.get(group.key)) is not None:
            sums: Iterable[Any] = map(total, astuple(before)[1:], astuple(group)[1:])
            group = Group(group.key, *sums)
        found[group.key] = group
    for group in found.values():
        group.cost_usd, group.estimated_cost_usd = map(
            tidied, (group.cost_usd, group.estimated_cost_usd)
        )
        group.permission_wait_ms = group.permission_wait_ms and round(group.permission_wait_ms, 6)
    return list(found.values())
