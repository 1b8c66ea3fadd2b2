"""Divides tokens and cost among tasks, steps, models, tools and retries.

Each division adds up to the whole. A tool has no price of its own, so it is charged with the
first model call that its agent made after it ended: the call that read its result. Tools that
were read together share that call evenly. A call that read no result is charged to the tool that
it ran beneath, if any. A charge goes to retries if the call, the tool that it is charged to, or a
span above either is a retry.
"""

from __future__ import annotations

import heapq
from array import array
from collections.abc import Sequence
from typing import Any, Final, Generic, NamedTuple, TypeVar

import msgspec

from agent_otel import conventions as names
from agent_otel.runs.facts import Facts
from agent_otel.runs.report.figures import Members, Spending, TaskSpending, ToolSpending, percentile
from agent_otel.runs.spans import AGENT_KINDS, Span, Turn, ended_after_ms
from agent_otel.semantics.usage import NO_USAGE, Usage, tidied, total

NONE: Final = "(none)"
# For what a source reports of a whole turn or agent, and not of its calls.
UNDIVIDED: Final = "(not by call)"
FIRST_ATTEMPTS: Final = "first attempts"
RETRIES: Final = "retries"

_SUMS: Final = (
    "count",
    "input_tokens",
    "output_tokens",
    "cost_usd",
    "estimated_cost_usd",
    "failed",
    "denied",
    "inside_usd",
)

_S = TypeVar("_S", bound=Spending)


class Share(msgspec.Struct, array_like=True):
    """One row of a division, from one part of a source."""

    sums: dict[str, Any]
    places: list[int]
    durations: bytes


class Division(Generic[_S]):
    def __init__(self, by: str, kind: type[_S]) -> None:
        self._by, self._kind = by, kind
        self._parts: dict[str, _S] = {}
        # Those of the turns that were counted here, and those of each part, sorted.
        self._durations: dict[str, list[float]] = {}
        self._sorted: dict[str, list[array[float]]] = {}

    def shares(self) -> dict[str, Share]:
        return {
            name: Share(
                {field: getattr(part, field) for field in _SUMS if hasattr(part, field)},
                part.turns.places.tolist(),
                array("d", sorted(self._durations[name])).tobytes(),
            )
            for name, part in self._parts.items()
        }

    def add(self, shares: dict[str, Share], first: int) -> None:
        """Take in a part whose turns begin at the place `first`."""
        for name, share in shares.items():
            part = self.part(name, first + share.places[0])
            part.turns.places.extend([first + place for place in share.places[1:]])
            self._sorted.setdefault(name, []).append(array("d", share.durations))
            for field, amount in share.sums.items():
                setattr(part, field, total(getattr(part, field), amount))

    def part(self, name: str, place: int) -> _S:
        part = self._parts.get(name)
        if part is None:
            part = self._parts[name] = self._kind(key=f"{self._by}={name}", name=name)
            self._durations[name] = []
        part.turns.add(place)
        return part

    def count(self, name: str, place: int, duration_ms: float | None) -> _S:
        part = self.part(name, place)
        part.count += 1
        if duration_ms is not None:
            self._durations[name].append(duration_ms)
        return part

    def charge(self, name: str, place: int, spent: Span | Facts, share: float = 1) -> None:
        part, usage = self.part(name, place), spent.usage or NO_USAGE
        if spent.estimated_cost_usd is not None:
            part.estimated_cost_usd = (
                part.estimated_cost_usd or 0
            ) + spent.estimated_cost_usd * share
        if usage.input_tokens is not None:
            part.input_tokens = (part.input_tokens or 0) + usage.input_tokens * share
        if usage.output_tokens is not None:
            part.output_tokens = (part.output_tokens or 0) + usage.output_tokens * share
        if usage.cost_usd is not None:
            part.cost_usd = (part.cost_usd or 0) + usage.cost_usd * share

    def finished(self, moved: Sequence[int] | None) -> list[_S]:
        """The costliest first. `moved` has each turn's final place, unless they are in order."""
        for name, part in self._parts.items():
            if moved is not None:
                part.turns = Members(sorted(map(moved.__getitem__, part.turns.places)))
            if isinstance(part, ToolSpending):
                part.inside_usd = tidied(part.inside_usd)
            durations = self._sorted[name]
            part.p50_ms, part.p95_ms = percentile(durations, 50), percentile(durations, 95)
            part.input_tokens = part.input_tokens and round(part.input_tokens)
            part.output_tokens = part.output_tokens and round(part.output_tokens)
            part.cost_usd = tidied(part.cost_usd)
            part.estimated_cost_usd = tidied(part.estimated_cost_usd)
        return sorted(
            self._parts.values(),
            key=lambda p: (
                -(total(p.cost_usd, p.estimated_cost_usd) or 0),
                -(p.input_tokens or 0),
                -p.count,
                p.name,
            ),
        )


class _Within(NamedTuple):
    """What encloses a span."""

    step: str
    tool: str
    retry: bool
    # A heap of this agent's tool calls that no model call has read: end, order, name, retry.
    unread: list[tuple[int, int, str, bool]]


class Ledger:
    def __init__(self) -> None:
        self.tasks = Division("task", TaskSpending)
        self.steps = Division("step", Spending)
        self.models = Division("model", Spending)
        self.tools = Division("tool", ToolSpending)
        self.attempts = Division("retry", Spending)

    def divisions(self) -> list[Division[Any]]:
        return [self.tasks, self.steps, self.models, self.tools, self.attempts]

    def add(self, place: int, turn: Turn, facts: Facts) -> None:
        task = facts.task or NONE
        self.tasks.count(task, place, ended_after_ms(turn))
        self.tasks.charge(task, place, facts)
        if facts.retries:
            self.attempts.part(RETRIES, place).count += facts.retries
        waits = _waits(turn)
        path = [_Within(NONE, NONE, False, [])]
        for order, span in enumerate(turn.spans):
            del path[span.depth + 1 :]
            within, kind = path[-1], span.kind
            if span.noted and names.RETRY_OF in span.attributes:
                within = within._replace(retry=True)
            if kind == "model":
                self.models.count(span.model or NONE, place, ended_after_ms(span))
                self._charge_call(place, span, within)
            elif kind == "tool":
                name = span.label or span.name
                self._count_tool(place, name, span, waits.get(span, 0), facts)
                heapq.heappush(within.unread, (span.end or 0, order, name, within.retry))
                within = _Within(within.step, name, within.retry, [])
            elif kind == "step":
                within = within._replace(step=span.label or span.name)
                self.steps.count(within.step, place, ended_after_ms(span))
            elif kind in AGENT_KINDS and not span.attributes.get(names.RESUMED):
                within = _Within(within.step, within.tool, within.retry, [])
            if span.usage and kind != "model":
                self._charge_total(place, span, span.usage, within)
            path.append(within)

    def _count_tool(self, place: int, name: str, span: Span, waited: float, facts: Facts) -> None:
        took, denied = ended_after_ms(span), span.permission == "deny"
        ran = None if took is None or denied else max(0, took - waited)
        part = self.tools.count(name, place, ran)
        part.denied += denied
        if facts.failed_tool_calls is not None or "tool_calls" in facts.unseen:
            part.failed = (part.failed or 0) + (span.status == "error" and not denied)

    def _charge_call(self, place: int, span: Span, within: _Within) -> None:
        read, unread = [], within.unread
        while unread and (span.start is None or unread[0][0] <= span.start):
            read.append(heapq.heappop(unread)[2:])
        usage = span.usage
        if usage is None:
            return
        self.models.charge(span.model or NONE, place, span)
        self.steps.charge(within.step, place, span)
        self._note_inside(place, usage, within)
        share = 1 / len(read) if len(read) > 1 else 1
        for tool, retry in read or [(within.tool, False)]:
            self.tools.charge(tool, place, span, share)
            attempt = RETRIES if retry or within.retry else FIRST_ATTEMPTS
            self.attempts.charge(attempt, place, span, share)

    def _charge_total(self, place: int, span: Span, usage: Usage, within: _Within) -> None:
        self.models.charge(span.model or UNDIVIDED, place, span)
        self.steps.charge(within.step, place, span)
        self.tools.charge(UNDIVIDED if within.tool == NONE else within.tool, place, span)
        self.attempts.charge(RETRIES if within.retry else UNDIVIDED, place, span)
        self._note_inside(place, usage, within)

    def _note_inside(self, place: int, usage: Usage, within: _Within) -> None:
        if within.tool != NONE:
            part = self.tools.part(within.tool, place)
            part.inside_usd = total(part.inside_usd, usage.cost_usd)


def _waits(turn: Turn) -> dict[Span | None, float]:
    waited: dict[Span | None, float] = {}
    for span, holder in zip(turn.spans, turn.holders, strict=True):
        if span.kind == "permission_wait":
            waited[holder] = waited.get(holder, 0) + (span.duration_ms or 0)
    return waited
