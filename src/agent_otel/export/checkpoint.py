"""How far one signal of one writer has been delivered, its lock, and the walk on from there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import msgspec

from agent_otel.journal import folders, reader
from agent_otel.journal.locks import Hold
from agent_otel.journal.records import Header, Log, Point, Span, Start, encode, exportable
from agent_otel.journal.series import BEGINNING, Series
from agent_otel.otlp.instruments import Snapshot, Stream

# Stands for the destination of a signal that was recorded with none.
UNADDRESSED = "none"
Placed = tuple[int, Start | Span | Log | Point]


class Held(msgspec.Struct, array_like=True, gc=False):
    """An ended span that waits for retention's verdict."""

    position: int
    parent_id: str | None
    shared: bool
    # Our nearest span above it, which differs from its parent if that is another library's.
    ancestor_id: str


class HeldTurn(msgspec.Struct, omit_defaults=True):
    open_spans: int = 0
    ended: bool = False
    keep: bool = False
    # These spans began after their turn had been thinned.
    late: bool = False
    held: dict[str, Held] = {}


class ScanState(msgspec.Struct, omit_defaults=True):
    """All that follows from the records before `position`."""

    position: int = BEGINNING
    last_seen: int = 0
    # The id of each span that has not ended, to the position of its start.
    open: dict[str, int] = {}
    # Exportable spans (or log records) so far, and those of them that were lost or left out.
    seen: int = 0
    dropped: int = 0
    thinned: int = 0

    # Retention: undecided turns, the latest thinned ones, and recent costs by measure.
    turns: dict[str, HeldTurn] = {}
    thinned_turns: list[str] = []
    costs: dict[str, list[float]] | None = None

    # Metrics: the streams of each, whether they changed since `reported`, and recent sessions.
    streams: dict[str, dict[str, Stream]] = {}
    unreported: bool = False
    reported: int = 0
    sessions: list[str] = []

    def copy(self) -> ScanState:
        return msgspec.json.decode(encode(self), type=ScanState)


class Progress(msgspec.Struct, omit_defaults=True):
    reading: ScanState = msgspec.field(default_factory=ScanState)
    # How many items of the batch that follows `reading` are settled, if it went in parts.
    skip: int = 0
    sent: int = 0
    rejected: int = 0
    # Records that made the collector fail, set aside so that the rest can pass.
    parked: list[Span | Log] = []
    # Totals whose request got no answer. A delta may only be sent again as it was.
    unconfirmed: Snapshot | None = None
    # The writer was found dead, and nothing was owed.
    finished: bool = False
    saves: int = 0


class Checkpoint:
    """One signal of one writer."""

    def __init__(self, series: Series, signal: str, destination: str) -> None:
        self.series = series
        self.signal = signal
        self.destination = destination
        # The end of the series when it was last found to be fully delivered.
        self.sent_to = 0
        self.is_finished = False
        self._mark = folders.owed_file(series.folder, series.writer, signal, destination)
        self._file = folders.state_file(series.folder, series.writer, signal)
        # The file can be deleted or fail to save. Then this keeps a batch from going twice.
        self._remembered = b"{}"

    @property
    def _private(self) -> bool:
        """No other process can see these records."""
        own = self.series.own
        return own is not None and not own.has_files

    @contextlib.contextmanager
    def locked(self) -> Iterator[bool]:
        """Yields False if another worker has the lock."""
        hold: contextlib.AbstractContextManager[bool] = contextlib.nullcontext(True)
        if not self._private:
            try:
                folders.make_private(self._mark.parent)
                hold = Hold(self._mark)
            except OSError:
                if self.series.own is None:
                    raise
        with hold as taken:
            yield taken

    def load(self) -> Progress:
        progress = msgspec.json.decode(self._remembered, type=Progress)
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._file.read_bytes(), type=Progress)
            return saved if saved.saves > progress.saves else progress
        return progress

    def outstanding(self) -> bool:
        progress = self.load()
        reading = progress.reading
        behind = reading.position < self.series.end()
        waiting = (
            reading.open
            or reading.turns
            or reading.unreported
            or progress.parked
            or progress.unconfirmed
        )
        return behind or (not progress.finished and bool(waiting))

    def is_complete(self) -> bool:
        """Whether the writer is dead and owes nothing. A live one may be marked as finished."""
        return self.load().finished and not self.series.is_alive() and not self.outstanding()

    def is_sent_since(self, time: float) -> bool:
        """Whether some process has made progress with it, or a sidecar has been at work."""
        for sign in (self._file, folders.sidecar_file(self.series.folder, self.signal)):
            with contextlib.suppress(OSError):
                if sign.stat().st_mtime > time:
                    return True
        return False

    def save(self, progress: Progress) -> None:
        progress.saves += 1
        self._remembered = encode(progress)
        if not self._private:
            with contextlib.suppress(OSError):
                folders.replace_file(self._file, self._remembered)

    def finish(self) -> None:
        """Remove the mark of a finished checkpoint. Windows cannot while it is locked."""
        self.is_finished = True
        with contextlib.suppress(OSError):
            os.unlink(self._mark)


def scan(series: Series, reading: ScanState, end: int, *, dead: bool) -> Iterator[Placed]:
    """Each record before `end` with its position, and then the spans that a dead writer left open.

    `reading` covers an entry by the time that it is yielded, so the caller can stop anywhere.
    """
    opened, parse = reading.open, reader.parse
    for place, line in series.lines(reading.position, end):
        reading.position = place + len(line)
        record = parse(line)
        if type(record) is Start:
            is_repeat = record.span_id in opened
            opened[record.span_id] = place
            if is_repeat:
                continue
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
        elif not reading.dropped:  # Else its end may be among what was counted already.
            _lose(reading, 1)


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
