"""The formats that are read. A file's format is told by what is in it, never by its name."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Final

from agent_otel.journal.records import Attributes
from agent_otel.notices import SourceError, counted
from agent_otel.runs.formats import gemini_cli, journal, look_alikes, portable
from agent_otel.runs.formats.base import Format
from agent_otel.runs.formats.claude_code import client as claude_code
from agent_otel.runs.formats.codex import client as codex
from agent_otel.runs.formats.containers import Unpacked
from agent_otel.runs.formats.json_values import LookAlike, Source, UnknownFormat
from agent_otel.runs.formats.telemetry import flat_spans, jaeger, otlp

if TYPE_CHECKING:
    from agent_otel.runs.builder import RunBuilder

# The first that recognises a value wins.
FORMATS: Final = (
    journal.FORMAT,
    *look_alikes.FORMATS,
    claude_code.IMITATION,
    claude_code.SAVED_SESSION,
    claude_code.FORMAT,
    codex.SAVED_SESSION,
    codex.FORMAT,
    otlp.FORMAT,
    jaeger.FORMAT,
    flat_spans.CONSOLE,
    flat_spans.COPILOT,
    portable.FORMAT,
)
CLIENTS: Final = {
    each.name: each for each in (claude_code.CLIENT, codex.CLIENT, *gemini_cli.CLIENTS)
}
READERS: Final = tuple(client.reader for client in CLIENTS.values() if client.reader)
LOG_PREFIXES: Final = tuple(client.log_prefix for client in CLIENTS.values() if client.log_prefix)
LABEL_KEYS: Final = frozenset(key for client in CLIENTS.values() for key in client.label_keys)
SPAN_OWNERS: Final = {span: name for name, client in CLIENTS.items() for span in client.span_names}
# A log of JSON objects may come before the run does.
_VALUES_TRIED = 1000
_TYPES_NAMED = 5
_FIRST_BYTES = 8 << 20


def format_of(value: Any) -> Format | None:
    """The format that one JSON value belongs to, if it shows."""
    return next((each for each in FORMATS if type(value) is dict and each.recognises(value)), None)


def client_of(resource: Attributes) -> str | None:
    """The client whose own spans have this resource, if that shows."""
    service = str(resource.get("service.name"))
    return next(
        (n for n, c in CLIENTS.items() if c.service and service.startswith(c.service)), None
    )


def titles() -> str:
    *others, last = (each.title for each in FORMATS if each.read)
    return f"{', '.join(others)} or {last}"


def read(stream: IO[bytes], name: str, file: Path | None, builder: RunBuilder) -> None:
    """Read one file in any format, and note what had to be skipped."""
    unpacked = Unpacked(stream, name)
    source = Source(io.BufferedReader(unpacked), name, file if unpacked.is_plain else None)
    found = _format_in(source)
    if found is None or found.read is None:
        if unpacked.is_cut and not found:
            raise SourceError(f"{name}: the file is cut off.")
        if found:
            raise LookAlike(f"{name}: {found.title}")
        raise UnknownFormat(f"{name}: {_why_unknown(source)}")
    read_as(found, source, builder, is_cut=lambda: unpacked.is_cut)


def line_format(path: str) -> Format | None:
    """The format of a file, if it is plain lines that can each be read alone."""
    with suppress(SourceError, OSError), open(path, "rb") as stream:
        # What is not whole within these first bytes is no file of small lines.
        unpacked = Unpacked(
            io.BytesIO(stream.read(_FIRST_BYTES) + stream.readline(_FIRST_BYTES)), path
        )
        source = Source(io.BufferedReader(unpacked), path)
        found = _format_in(source) if unpacked.is_plain and source.is_utf8 else None
        return found if found and found.by_line and not source.is_laid_out else None
    return None


def _format_in(source: Source) -> Format | None:
    return next(filter(None, map(format_of, islice(source.head(), _VALUES_TRIED))), None)


def read_as(
    found: Format, source: Source, builder: RunBuilder, is_cut: Callable[[], bool] = bool
) -> None:
    assert found.read is not None
    found.read(source, builder)
    said, unknown = [], source.unknown
    if source.skipped:
        said.append(f"skipped {counted(source.skipped, 'line')} of text that is not JSON")
    if unknown:
        types = ", ".join(f"{name[:60]} x{n}" for name, n in unknown.most_common(_TYPES_NAMED))
        more = ", ..." if len(unknown) > _TYPES_NAMED else ""
        said.append(f"skipped {counted(unknown.total(), 'event')} of unknown type: {types}{more}")
    if source.copies:
        said.append(f"left out {counted(source.copies, 'turn')} that an earlier file has too")
    if is_cut():
        said.append("the file is cut off; what came before the cut was read")
    elif source.cut_at:
        said.append(f"line {source.cut_at} is cut off; what came before it was read")
    if builder.backwards:
        amount, builder.backwards = counted(builder.backwards, "span"), 0
        said.append(f"left out the end of {amount} that would end before starting")
    builder.notices += [f"{source.name}: {notice}." for notice in said]


def _why_unknown(source: Source) -> str:
    if source.cut_at:
        return f"line {source.cut_at} ends in the middle of a JSON value, so the file is cut off."
    if source.ahead:
        return f"this JSON is in no format that agent-otel reads: {titles()}."
    return f"no JSON found. Expected {titles()}." if source.skipped else "the file is empty."
