"""The one shape that every source is read into: spans, grouped into turns, in a run.

Times are nanoseconds since the epoch. What a source does not show is None, never zero.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Final, cast

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.journal.records import Attributes, Event, Link, Log, Point
from agent_otel.privacy.policy import ALL_CONTENT, ContentPolicy
from agent_otel.semantics.outcomes import NOT_STATED
from agent_otel.semantics.repeats import CALLERS
from agent_otel.semantics.usage import Usage

AGENT_KINDS: Final = frozenset({"interaction", "subagent", "agent"})
# More than this does not fit into OpenTelemetry's nanoseconds.
_LONGEST_MS: Final = 2**63 // 10**6
# A client's last hooks may end this many nanoseconds after its turn.
_CLOSING: Final = 10**8


class Origin(msgspec.Struct, frozen=True, gc=False):
    """Where a span came from. Spans of one resource and scope share one."""

    # Such as "journal", "otlp" or "portable".
    format: str
    resource: Attributes = {}
    scope: tuple[str, str] | None = None
    # The worktree that a journal file was written in.
    worktree: str | None = None
    # What a journal's content was captured for, and the process that wrote it.
    policy: ContentPolicy = ALL_CONTENT
    writer: str | None = None
    # The client that its resource belongs to.
    client: str | None = None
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
    # One of our own kinds; "agent" for another library's agent span; "usage" for tokens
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
    # At list prices, for tokens that have no reported cost.
    estimated_cost_usd: float | None = None
    # The model that was asked for, and the part of the cache writes that lasts an hour.
    requested_model: str | None = None
    one_hour_writes: int | None = None
    # How many tool calls a model's reply is known to have asked for.
    tools_requested: int = 0
    exit_code: int | None = None
    outcome: str | None = None
    # "allow" or "deny". A denial is also on the tool that was denied.
    permission: str | None = None
    permission_by: str | None = None
    # Its usage is also on other spans, which may or may not have been read.
    reported_twice: bool = False
    counted: records.Counted | None = None
    # We saw it in the process that made it, and not as that process exported it.
    recorded_here: bool = False
    # The client whose own span it is.
    client: str | None = None
    # The class of the exception that failed it.
    exception: str | None = None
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

    outcome: str
    reason: str | None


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
    # The command of that `run` failed, and this turn was its last.
    command_failed: bool = False
    # The facts that its source shows only in part, or not at all.
    unseen: Collection[str] = ()
    # The models whose tokens have neither a reported cost nor a price.
    unpriced: Collection[str] = ()

    @property
    def id(self) -> str:
        """What selects this turn on the command line."""
        return self.root.prompt_id or self.root.trace_id

    @property
    def duration_ms(self) -> float | None:
        """The source's own figure, else first start to last end."""
        stated = self.root.attributes.get(names.DURATION_MS)
        seen = None if self.start is None or self.end is None else (self.end - self.start) / 1e6
        if stated is None or type(stated) not in (int, float) or not 0 <= stated < _LONGEST_MS:
            return seen
        # That figure leaves out work that went on in the background.
        went_on = seen is not None and (self.end or 0) > (self.root.end or 2**63) + _CLOSING
        return max(seen or 0, cast(float, stated)) if went_on else cast(float, stated)

    @property
    def outcome(self) -> str | None:
        return self.last_part.outcome

    @property
    def failed(self) -> bool:
        last = self.last_part
        return self.command_failed or last.status == "error" or last.outcome == "failed"

    @property
    def standing(self) -> str:
        """Its state while it is open, else its stated outcome, else "failed" or "ended"."""
        if self.state != "ended":
            return self.state
        if self.command_failed:
            return "failed"
        return self.outcome or ("failed" if self.failed else NOT_STATED)

    @property
    def final_outcome(self) -> str:
        """What the completion rate goes by. A review overrules the harness."""
        return self.review.outcome if self.review else self.standing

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


def callers(turn: Turn) -> dict[Span, Span | None]:
    """The agent or tool that each span of the turn works for."""
    found: dict[Span, Span | None] = {}
    for span, holder in zip(turn.spans, turn.holders, strict=True):
        found[span] = holder if holder is None or holder.kind in CALLERS else found.get(holder)
    return found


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
