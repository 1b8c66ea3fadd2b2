"""What a format tells the generic code about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_otel.journal import records
from agent_otel.runs.spans import Span, Turn

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder
    from agent_otel.runs.formats.json_values import Source
    from agent_otel.runs.formats.stream import StreamReader


class Format(NamedTuple):
    # As in "Expected ..., OTLP/JSON or ...". For a look-alike, why it is refused.
    title: str
    # Whether one of a file's first JSON objects shows that it is in this format.
    recognises: Callable[[dict[str, Any]], bool]
    # Gives the builder all that the file holds. None for a look-alike.
    read: Callable[[Source, RunBuilder], None] | None = None
    # Each of its lines can be read without the others.
    by_line: bool = False


class Merger:
    """Under `agent-otel run`, makes one account of a client's stream and its own spans.

    Each method returns the records that are ready. `receiving`: its own spans come to us.
    """

    def __init__(self, env: Mapping[str, str], receiving: bool) -> None:
        pass

    def streamed(self, record: records.Start | records.Span) -> Sequence[records.Record]:
        return [record]

    def exported(self, span: records.Span) -> Sequence[records.Record]:
        return [span]

    def finish(self) -> Sequence[records.Record]:
        return []


class Client(NamedTuple):
    """An agent program, which may print a stream of events and export telemetry of its own."""

    name: str
    # Fills the columns of one of its own spans.
    interpret: Callable[[Span], None]
    reader: type[StreamReader] | None = None
    # Whether a command line asks it for that stream, and the variables that turn its export on.
    prints_stream: Callable[[Sequence[str]], bool] = lambda words: False
    merger: type[Merger] = Merger
    switches: Mapping[str, str] = {}
    # Its own spans are known by their names, or by how their service's name begins.
    span_names: Iterable[str] = ()
    service: str | None = None
    # Its names for each field of `Usage`, and its attributes that hold labels and no content.
    usage_keys: tuple[tuple[str, ...], ...] = ()
    label_keys: Iterable[str] = ()
    # Corrects a turn that has some of its spans, before the calls are counted.
    amend_turn: Callable[[Turn], None] | None = None
    # How the names of its log events begin, the spans that they stand for in a session that has
    # none, and what they add to the spans that it has.
    log_prefix: str | None = None
    spans_from_logs: Callable[[list[records.Log], list[Span]], Iterable[Span]] | None = None
    # Makes turns of its spans and log events where its traces do not, and gives the new spans.
    regroup: Callable[[list[records.Log], list[Span]], Iterable[Span]] | None = None
    amend_from_logs: Callable[[list[records.Log], list[Span]], None] | None = None
