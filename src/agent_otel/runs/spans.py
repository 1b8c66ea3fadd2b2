"""The one shape that every source is read into: spans, grouped into turns, in a run.

Times are nanoseconds since the epoch. What a source does not show is None, never zero.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Final, cast

import msgspec
from msgspec.structs import astuple

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.journal.records import Attributes, Event, Link, Log, Point

AGENT_KINDS: Final = frozenset({"interaction", "subagent", "agent"})
# More than this does not fit into OpenTelemetry's nanoseconds.
_LONGEST_MS: Final = 2**63 // 10**6

TOKEN_FIELDS: Final = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Input includes both cache counts, and output includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None


NO_USAGE: Final = Usage()
_USAGE_NAMES: Final = (*(names.USAGE[field] for field in TOKEN_FIELDS), names.COST)


def total_usage(parts: Sequence[Usage]) -> Usage:
    """The sum of each field, or None for a field that no part has."""
    if len(parts) == 1:
        return parts[0]
    columns = zip(*map(astuple, parts), strict=True)
    sums: list[Any] = [
        None if column.count(None) == len(column) else sum(filter(None, column))
        for column in columns
    ]
    return Usage(*sums)


def usage_since(total: Usage, part: Usage) -> Usage | None:
    """What `total` holds beyond `part`, or None if `part` does not fit into it."""
    pairs = zip(astuple(total), astuple(part), strict=True)
    left = [whole if whole is None else whole - (some or 0) for whole, some in pairs]
    return None if any(value and value < 0 for value in left) else Usage(*left)


def usage_without(usage: Usage, other: Usage) -> Usage | None:
    """The fields of `usage` that `other` lacks, or None if there are none."""
    pairs = zip(astuple(usage), astuple(other), strict=True)
    left = Usage(*(own if theirs is None else None for own, theirs in pairs))
    return None if left == NO_USAGE else left


def usage_attributes(usage: Usage) -> Attributes:
    pairs = zip(_USAGE_NAMES, astuple(usage), strict=True)
    return {name: value for name, value in pairs if value is not None}


class Origin(msgspec.Struct, frozen=True, gc=False):
    """Where a span came from. Spans of one resource and scope share one."""

    # "journal", "otlp", "jaeger", "codex", "claude-code" or "portable".
    format: str
    resource: Attributes = {}
    scope: tuple[str, str] | None = None
    # The worktree that a journal file was written in.
    worktree: str | None = None
    # False for a journal whose content was captured for this machine only.
    exportable: bool = True
    # Codex's spans are named after its own functions, so only their resource shows whose they are.
    is_codex: bool = False
    # A portable file says that the span was made up.
    synthetic: bool = False


class Extras(msgspec.Struct, frozen=True, gc=False):
    """The parts of an OpenTelemetry span that no fact depends on."""

    span_kind: int = records.KIND_INTERNAL
    links: Sequence[Link] = ()
    # Its parent is in another process.
    remote: bool = False
    # It is an interaction inside another turn.
    nested: bool = False


NO_EXTRAS: Final = Extras()


class Span(msgspec.Struct, gc=False, eq=False):
    """One span of any source. Spans compare and hash by identity."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: int | None
    # For a span that never ended, the last moment that it is known to have been open.
    end: int | None
    # "ok" or "error". A tool whose execution failed is an error; a denied one is not.
    status: str
    # Structure only. Treat it as read-only: spans may share one.
    attributes: Attributes
    origin: Origin
    events: Sequence[Event] = ()
    # One of `conventions.Kind`; "agent" for another library's agent span; "usage" for tokens
    # that a source reports without their calls; "detail" for a second span of a call that is
    # counted on another; "other"; or any word that a portable file uses.
    kind: str = "other"
    # "ended", "running" (its writer is alive) or "unfinished".
    state: str = "ended"
    prompt_id: str | None = None
    session_id: str | None = None
    # The bare name of the tool, agent, hook, skill, step, decision or handoff target.
    label: str | None = None
    model: str | None = None
    provider: str | None = None
    # A tool's call id, or a model call's response id.
    call_id: str | None = None
    # Counted once: the sum over any set of whole turns is right.
    usage: Usage | None = None
    exit_code: int | None = None
    outcome: str | None = None
    # "allow" or "deny". A denial is also on the tool that was denied.
    permission: str | None = None
    permission_by: str | None = None
    # Its usage is also on another instrumentor's spans, which may or may not have been read.
    shadowed: bool = False
    # Equal for two foreign tool calls with equal arguments. It is never stored.
    arguments_hash: int | None = None
    # It has an attribute that the rarer facts and findings look for.
    noted: bool = False
    # Scrubbed content, where the content switch allows it.
    content: Attributes | None = None
    extras: Extras = NO_EXTRAS
    # The number of its ancestors in its turn.
    depth: int = 0

    @property
    def duration_ms(self) -> float | None:
        return None if self.start is None or self.end is None else (self.end - self.start) / 1e6

    @property
    def tool_name(self) -> str | None:
        return self.label if self.kind == "tool" else None


class Review(msgspec.Struct, frozen=True, gc=False):
    """A verdict given after the turn."""

    prompt_id: str
    outcome: str
    reason: str | None
    time: int


class Turn(msgspec.Struct, gc=False, eq=False):
    """One prompt's work: an outermost interaction, or a whole trace that has none."""

    # The span that speaks for the turn. It need not be the first of `spans`.
    root: Span
    # Depth first, siblings by start. With `Span.depth` this is the tree, which may have many tops.
    spans: list[Span]
    # For each of `spans`, the nearest call, agent or wait that encloses it.
    holders: list[Span | None]
    # The root, or its last resumption: the span whose outcome and status are the turn's.
    last_part: Span
    start: int | None
    end: int | None
    # The `agent-otel run` span that this turn ran under.
    wrapper: Span | None = None
    review: Review | None = None

    @property
    def id(self) -> str:
        """What selects this turn on the command line."""
        return self.root.prompt_id or self.root.trace_id

    @property
    def duration_ms(self) -> float | None:
        """The source's own figure, else first start to last end."""
        stated = self.root.attributes.get(names.DURATION_MS)
        if stated is not None and type(stated) in (int, float) and 0 <= stated < _LONGEST_MS:
            return cast(float, stated)
        return None if self.start is None or self.end is None else (self.end - self.start) / 1e6

    @property
    def outcome(self) -> str | None:
        return self.last_part.outcome

    @property
    def failed(self) -> bool:
        return self.last_part.status == "error" or self.last_part.outcome == "failed"

    @property
    def state(self) -> str:
        return self.last_part.state

    @property
    def ids(self) -> list[str]:
        """Its prompt, session and trace id, and its wrapper's, in lower case."""
        spans = (self.root, self.wrapper) if self.wrapper else (self.root,)
        return [i.lower() for s in spans for i in (s.prompt_id, s.session_id, s.trace_id) if i]

    def is_named(self, word: str) -> bool:
        """Whether `word` is all of one of its ids, or of its root's span id, in any letter case."""
        return word.lower() in (*self.ids, self.root.span_id.lower())


def ended_after_ms(timed: Span | Turn) -> float | None:
    """How long something was open before a crash must not pass for its duration."""
    return timed.duration_ms if timed.state == "ended" else None


class Run(msgspec.Struct):
    """Everything that was read."""

    # Oldest first. Turns with no times come before the others, in the order of their source.
    turns: list[Turn] = []
    # Spans in no turn: wrappers, a host's spans around an interaction, a client's housekeeping.
    loose: list[Span] = []
    logs: list[Log] = []
    points: list[Point] = []
    # What the reader skipped or repaired, for stderr.
    notices: list[str] = []
    # The ids that were asked for and select no turn.
    unknown_ids: list[str] = []

    def spans(self) -> Iterator[Span]:
        for turn in self.turns:
            yield from turn.spans
        yield from self.loose
