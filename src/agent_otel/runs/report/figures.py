"""The parts that a report is made of. Each figure holds the turns behind it."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

import msgspec


class Members:
    """Turns, by their place in the report's list. Two turns may share an id, but not a place."""

    __slots__ = ("places",)

    def __init__(self, places: Iterable[int] = ()) -> None:
        self.places = array("I", places)

    def __len__(self) -> int:
        return len(self.places)

    def add(self, place: int) -> None:
        """Places come in order, and one that comes again counts once."""
        if not self.places or self.places[-1] != place:
            self.places.append(place)


class Figure(msgspec.Struct, kw_only=True):
    # What `agent-otel report --turns` takes, such as "outcome=failed".
    key: str
    turns: Members = msgspec.field(default_factory=Members)


class Count(Figure, kw_only=True):
    name: str
    count: int = 0


class Value(Figure, kw_only=True):
    """A figure that is None when no turn shows what it needs."""

    value: float | None
    # How many turns it was worked out from.
    out_of: int


class Spending(Figure, kw_only=True):
    """What one task, step, model, tool or kind of attempt used."""

    name: str
    # Its spans: the turns of a task, or the steps, calls or retries of that name.
    count: int = 0
    input_tokens: float | None = None
    output_tokens: float | None = None
    cost_usd: float | None = None
    estimated_cost_usd: float | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None


class TaskSpending(Spending, kw_only=True):
    completion_rate: float | None = None
    completed: int = 0
    decided: int = 0
    cost_per_completed_usd: float | None = None


class ToolSpending(Spending, kw_only=True):
    failed: int | None = None
    denied: int = 0
    # The cost of everything that ran beneath its calls, and not beneath another tool's.
    inside_usd: float | None = None


def percentile(runs: Sequence[Sequence[float]], percent: int) -> float | None:
    """By nearest rank, so that it is always a value that occurred.

    Each of `runs` is sorted. Sorting millions of values together would take much more memory.
    """
    rank = math.ceil(sum(map(len, runs)) * percent / 100)
    ranges = [(run, 0, len(run)) for run in runs if run]
    while ranges:
        run, low, high = max(ranges, key=lambda each: each[2] - each[1])
        pivot = run[(low + high) // 2]
        if sum(bisect_left(run, pivot) for run in runs) >= rank:
            ranges = [(run, low, bisect_left(run, pivot, low, high)) for run, low, high in ranges]
        elif sum(bisect_right(run, pivot) for run in runs) < rank:
            ranges = [(run, bisect_right(run, pivot, low, high), high) for run, low, high in ranges]
        else:
            return pivot
        ranges = [each for each in ranges if each[1] < each[2]]
    return None
