"""Turns what the readers find into journal records, to be stored or shipped."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.journal.records import Attributes
from agent_otel.notices import SourceError
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.runs import columns, reading
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.formats import registry
from agent_otel.runs.formats.json_values import loose_json
from agent_otel.runs.formats.stream import Parent, Store, Streams, derived_id
from agent_otel.runs.formats.telemetry import otlp
from agent_otel.runs.spans import Span
from agent_otel.semantics.coerce import mappings

_is_hex = re.compile("0*[1-9a-f][0-9a-f]*").fullmatch


def records_of(
    paths: Sequence[str | os.PathLike[str]], content: ContentPolicy
) -> Iterator[records.Span]:
    """The spans of any readable runs, as a backend needs them.

    Everything is read and checked before this returns. A turn with no times raises `SourceError`.
    """
    run = reading.read(paths, content=content, priced=False)
    where = ", ".join(os.fspath(path) for path in paths)
    if not run.turns and not run.loose:
        raise SourceError(f"{where}: there are no spans to send.")
    for turn in run.turns:
        if turn.start is None and turn.end is None:
            raise SourceError(
                f"{where}: this run has no times, and a backend needs them. To time a client's"
                " events as they arrive, record it with `agent-otel run -- COMMAND`."
            )
        _fill_times(turn.spans, turn.start or turn.end or 0, turn.end or turn.start or 0)
    _fill_times(run.loose, *(min((turn.start or 0 for turn in run.turns), default=0),) * 2)
    return (
        _record(
            span,
            columns.attributes_of(span, registry.CLIENTS.get(span.client or "")),
            content.sent(span.origin.policy.sent(span.content)),
        )
        for span in run.spans()
    )


def otlp_records(
    document: dict[str, Any], content: ContentPolicy
) -> list[records.Span | records.Log | records.Point]:
    """The records of one decoded OTLP/JSON document. One that is malformed raises `ValueError`.

    Attributes keep the sender's names, so that they read from the journal as from a file.
    """
    builder = RunBuilder(content=content)
    otlp.read(document, builder)
    spans = []
    for span in builder.spans:
        if span.state != "ended":
            span.attributes[names.UNFINISHED] = True
        spans.append(_record(span, span.attributes, span.content))
    return [*spans, *builder.logs, *builder.points]


class LiveStream:
    """Turns a program's output into spans under a given one, if it is a client's event stream."""

    def __init__(self, parent: Parent, content: ContentPolicy, store: Store | None = None) -> None:
        self._streams = Streams(registry.READERS, self._ended, self._started, parent, store)
        self._builder = RunBuilder(content=content)
        self._ready: list[records.Start | records.Span] = []
        self._now = 0

    def feed(self, line: bytes, arrived: int) -> list[records.Start | records.Span]:
        """The records that one line of output starts or completes."""
        self._now = arrived
        for event in mappings(loose_json(line)):
            self._streams.feed(event, arrived)
        ready, self._ready = self._ready, []
        return ready

    def finish(self, at: int) -> list[records.Span]:
        """The spans that were still open or held back when the output ended."""
        self._now = at
        self._streams.finish(at)
        ready, self._ready = self._ready, []
        return [record for record in ready if isinstance(record, records.Span)]

    def _started(self, span: Span) -> None:
        fields = msgspec.structs.asdict(self._converted(span))
        self._ready.append(records.Start(*[fields[key] for key in records.Start.__struct_fields__]))

    def _ended(self, span: Span) -> None:
        self._ready.append(self._converted(span))

    def _converted(self, span: Span) -> records.Span:
        copy = self._builder.trim(
            msgspec.structs.replace(
                span,
                attributes=columns.attributes_of(span, registry.CLIENTS.get(span.client or "")),
            )
        )
        copy.start = copy.start or copy.end or self._now
        return _record(copy, copy.attributes, copy.content)


def _fill_times(spans: list[Span], start: int, end: int) -> None:
    """A span whose source gave it no length gets none, and says so. A root spans its turn."""
    for span in spans:
        if span.start is None or span.end is None:
            span.attributes = {**span.attributes, names.TIMING: "partial"}
            if span.depth == 0:
                span.start, span.end = span.start or start, span.end or end
            span.start = span.start or span.end or start


def _record(span: Span, attributes: Attributes, content: Attributes | None) -> records.Span:
    trace_id = _hex(span.trace_id, 32)
    if earlier := attributes.get(names.RETRY_OF):
        attributes = {**attributes, names.RETRY_OF: _hex(str(earlier), 16, trace_id)}
    start = span.start or span.end or 0
    links = [
        records.Link(_hex(link.trace_id, 32), _hex(link.span_id, 16, trace_id), link.attributes)
        for link in span.extras.links
    ]
    return records.Span(
        trace_id,
        _hex(span.span_id, 16, trace_id),
        None if span.parent_id is None else _hex(span.parent_id, 16, trace_id),
        span.name,
        start,
        attributes,
        kind=span.extras.span_kind,
        flags=records.FLAG_SAMPLED,
        scope=span.origin.scope,
        resource=span.origin.resource or {"service.name": span.origin.format},
        links=links,
        content=content or None,
        end=max(start, span.end or 0),
        status=records.STATUS_ERROR if span.status == "error" else records.STATUS_UNSET,
        events=list(span.events),
    )


def _hex(value: str, length: int, *within: str) -> str:
    if len(value) == length and _is_hex(value.lower()):
        return value.lower()
    return derived_id(length, value, *within)
