"""Reads our own journal. Broken lines are normal after a crash, so none is an error."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_otel.conventions import UNFINISHED
from agent_otel.journal import folders, locks, reader, records
from agent_otel.notices import SourceError, counted
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.runs.formats.base import Format
from agent_otel.runs.formats.json_values import Source
from agent_otel.runs.spans import NO_EXTRAS, Extras, Origin, Span

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder


_parse = reader.parser(reader.Opened | records.Span | records.Log | records.Point | records.Header)


class _Writer:
    """What is known of one writing process."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.size = file.stat().st_size if file else 0
        self.origin = Origin("journal")
        self.last_seen = 0
        self.open: dict[str, bytes] = {}

    def is_running(self) -> bool:
        if self.file is None:
            return False
        try:
            alive = locks.is_alive(self.file.parent, folders.writer_of(self.file))
            # It may have finished, in good order, while we were reading.
            return alive or self.file.stat().st_size > self.size
        except OSError:
            return False


class JournalReader:
    """Give it each writer's lines in the order written, then call `finish`."""

    def __init__(self, builder: RunBuilder) -> None:
        self._builder = builder
        self._writers: dict[str, _Writer] = {}

    def read_files(self, files: Iterable[Path]) -> None:
        for file in sorted(files):
            try:
                with file.open("rb") as lines:
                    self.read(lines, str(file), file)
            except FileNotFoundError:
                continue  # The size cap or `clean` removed it after it was listed.

    def read(self, lines: Iterable[bytes], where: str, file: Path | None = None) -> None:
        builder = self._builder
        key = os.path.join(file.parent, folders.writer_of(file)) if file else where
        writer = _Writer(file)
        if earlier := self._writers.get(key):
            writer.open, writer.last_seen = earlier.open, earlier.last_seen
        self._writers[key] = writer
        opened = writer.open
        broken = 0
        rest = iter(lines)
        for line in chain([next(rest, b"").removeprefix(BOM_UTF8)], rest):
            record = _parse(line)
            if type(record) is reader.Opened:
                opened[record.span_id] = line
            elif type(record) is records.Span:
                opened.pop(record.span_id, None)
                if record.end > writer.last_seen:
                    writer.last_seen = record.end
                builder.add(self._span(record, writer.origin), screened=True)
            elif type(record) is records.Log:
                builder.add_log(record, screened=True)
            elif type(record) is records.Point:
                builder.add_point(record, screened=True)
            else:
                _check_version(line, where)
                if record is None:
                    broken += line.endswith(b"\n") and not line.isspace()
                else:
                    policy = ContentPolicy(record.content)
                    writer.origin = Origin(
                        "journal", record.resource, None, record.worktree, policy, record.writer
                    )
        if broken:
            builder.notices.append(f"{where}: skipped {counted(broken, 'damaged line')}.")

    def finish(self) -> None:
        """Add the spans that started and have not ended."""
        for writer in self._writers.values():
            starts = [r for r in reader.records(writer.open.values()) if type(r) is records.Start]
            if not starts:
                continue
            running = writer.is_running()
            last_seen = max(writer.last_seen, *(start.start for start in starts))
            for start in starts:
                span = self._span(reader.unfinished(start, last_seen), writer.origin)
                if running:
                    span.state = "running"
                    del span.attributes[UNFINISHED]
                self._builder.add(span, screened=True)
        self._writers.clear()

    def _span(self, record: records.Span, origin: Origin) -> Span:
        if record.scope or record.resource:
            origin = self._builder.origin(origin, record.resource or origin.resource, record.scope)
        span = Span(
            record.trace_id,
            record.span_id,
            record.parent_id,
            record.name,
            record.start,
            record.end,
            "error" if record.status == records.STATUS_ERROR else "ok",
            record.attributes,
            origin,
            record.events or (),
        )
        span.counted, span.recorded_here = record.counted, record.hosted
        if self._builder.detail:
            span.content = record.content
            extras = Extras(record.kind, record.links or (), record.remote_parent, record.nested)
            span.extras = NO_EXTRAS if extras == NO_EXTRAS else extras
        return span


def _check_version(line: bytes, where: str) -> None:
    try:
        reader.parse_header(line, where)
    except reader.JournalError as error:
        raise SourceError(str(error)) from None


def _recognises(value: dict[str, Any]) -> bool:
    is_span = value.get("type") in ("start", "span") and "parent_id" in value
    return is_span or value.get("format") == records.FORMAT


def _read(source: Source, builder: RunBuilder) -> None:
    builder.journal.read(source.lines(), source.name, source.file)


FORMAT = Format("a journal", _recognises, _read)
