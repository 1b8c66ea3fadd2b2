"""Walks a series from a saved position, keeping track of what is open and what was lost."""

from collections.abc import Iterator

from agent_otel.export.checkpoint import ScanState
from agent_otel.journal import reader
from agent_otel.journal.records import Header, Log, Point, Span, Start, exportable
from agent_otel.journal.series import Series

Placed = tuple[int, Start | Span | Log | Point]


def scan(series: Series, reading: ScanState, end: int, *, dead: bool) -> Iterator[Placed]:
    """Each record before `end` with its position, and then the spans that a dead writer left open.

    `reading` covers an entry by the time that it is yielded, so the caller can stop anywhere.
    """
    opened, parse = reading.open, reader.parse
    for place, line in series.lines(reading.position, end):
        reading.position = place + len(line)
        record = parse(line)
        if type(record) is Start:
            opened[record.span_id] = place
            time = record.start
        elif type(record) is Span:
            opened.pop(record.span_id, None)
            reading.seen += exportable(record)
            time = record.end
        elif isinstance(record, Log | Point):
            time = record.time
        else:
            if isinstance(record, Header):
                _lose(reading, record.spans_before - reading.seen)
            elif reader.is_of(line, Span):
                _lose(reading, 1)
            continue
        if time > reading.last_seen:
            reading.last_seen = time
        yield place, record
    while dead and opened:
        place = opened.popitem()[1]
        if span := span_at(series, reading, place):
            reading.seen += exportable(span)
            yield place, span


def scan_logs(series: Series, reading: ScanState, end: int) -> Iterator[Placed]:
    """As `scan`, but only log records, which spares decoding the rest."""
    for place, line in series.lines(reading.position, end):
        reading.position = place + len(line)
        if reader.is_of(line, Span, Start):
            continue
        record = reader.parse(line)
        if isinstance(record, Log):
            reading.seen += 1
            yield place, record
        elif isinstance(record, Header):
            _lose(reading, record.logs_before - reading.seen)
        elif reader.is_of(line, Log):
            _lose(reading, 1)


def span_at(series: Series, reading: ScanState, place: int) -> Span | None:
    """The span written at `place`. A start stands for one that never ended."""
    record = series.record_at(place)
    if isinstance(record, Start):
        return reader.unfinished(record, reading.last_seen)
    return record if isinstance(record, Span) else None


def _lose(reading: ScanState, count: int) -> None:
    reading.seen += max(0, count)
    reading.dropped += max(0, count)
