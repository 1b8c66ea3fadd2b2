"""Tells a file's format by what is in it, and hands it to that format's reader."""

from __future__ import annotations

from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

from agent_otel.journal.records import FORMAT
from agent_otel.runs import canonical
from agent_otel.runs.builder import RunBuilder
from agent_otel.runs.coerce import counted
from agent_otel.runs.errors import SourceError
from agent_otel.runs.formats import jaeger, otlp, portable
from agent_otel.runs.formats.journal import JournalReader
from agent_otel.runs.formats.json_values import Source, explained
from agent_otel.runs.formats.mixed_stream import Clients, client_of
from agent_otel.runs.formats.otlp_shapes import Document
from agent_otel.runs.spans import Span

# A log of JSON objects may come before the run does.
_VALUES_TRIED = 1000
_TYPES_NAMED = 5
_DOCUMENTS = {"otlp": otlp, "jaeger": jaeger}
_KNOWN = (
    "a journal, OTLP/JSON, Jaeger's JSON, `codex exec --json`, Claude Code's stream-json"
    " or the portable format"
)
# Files that are easily taken for the streams, and would give wrong totals if read as such.
_LOOKALIKES = {
    "claude-transcript": "this is a saved Claude Code session, which has no results or totals."
    " Record the run with `claude -p --output-format stream-json --verbose`.",
    "codex-rollout": "this is a saved Codex session. Record the run with `codex exec --json`.",
}


class UnknownFormat(SourceError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.name = name


def format_of(value: Any) -> str | None:
    """The format that one JSON value belongs to, if it shows."""
    if type(value) is not dict:
        return None
    kind = value.get("type")
    if value.get("format") == FORMAT or (kind in ("start", "span") and "parent_id" in value):
        return "journal"
    if "parentUuid" in value:
        return "claude-transcript"
    if kind == "session_meta":
        return "codex-rollout"
    readers = {**_DOCUMENTS, "portable": portable}
    others = (name for name, reader in readers.items() if reader.recognises(value))
    return client_of(value) or next(others, None)


class Formats:
    """Reads files one after another into a builder."""

    def __init__(self, builder: RunBuilder, journal: JournalReader) -> None:
        self.builder = builder
        self._journal = journal
        # Spans are listed as they open, so that those with no times keep the stream's order.
        self._clients = Clients(self._trim, builder.spans.append)

    def read(self, source: Source, file: Path | None) -> None:
        sample: Any = next(filter(format_of, islice(source.head(), _VALUES_TRIED)), None)
        found = format_of(sample)
        if found is None or found in _LOOKALIKES:
            raise UnknownFormat(source.name, _LOOKALIKES.get(found or "") or _why_unknown(source))
        unknown: Counter[str] = Counter()
        if found == "journal":
            self._journal.read(source.lines(), source.name, file)
        elif found == "portable":
            portable.read(source, self.builder)
        elif found in _DOCUMENTS:
            unknown = self._read_documents(source, found, sample)
        else:
            unknown = self._read_stream(source)
        self._tell(source, unknown)

    def _read_stream(self, source: Source) -> Counter[str]:
        feed = self._clients.feed
        for _, event in source.values():
            feed(event)
        return self._clients.finish()

    def _trim(self, span: Span) -> None:
        builder = self.builder
        if builder.detail:
            span.attributes = canonical.attributes_of(span)
        builder.trim(span)

    def _read_documents(self, source: Source, name: str, sample: dict[str, Any]) -> Counter[str]:
        read = _DOCUMENTS[name].read
        unknown: Counter[str] = Counter()
        for line, document in source.values(Document if otlp.is_plain(sample) else dict):
            try:
                if not read(document, self.builder):
                    unknown["(none)"] += 1
            except (ValueError, RecursionError) as error:
                raise source.error(line, explained(error)) from None
        return unknown

    def _tell(self, source: Source, unknown: Counter[str]) -> None:
        said = []
        if source.skipped:
            said.append(f"skipped {counted(source.skipped, 'line')} of text that is not JSON")
        if unknown:
            common = unknown.most_common(_TYPES_NAMED)
            types = ", ".join(f"{name[:60]} x{amount}" for name, amount in common)
            more = ", ..." if len(unknown) > _TYPES_NAMED else ""
            said.append(
                f"skipped {counted(unknown.total(), 'event')} of unknown type: {types}{more}"
            )
        if source.cut_at:
            said.append(f"line {source.cut_at} is cut off; what came before it was read")
        if self.builder.backwards:
            amount = counted(self.builder.backwards, "span")
            said.append(f"left out the end of {amount} that would end before starting")
            self.builder.backwards = 0
        self.builder.notices += [f"{source.name}: {notice}." for notice in said]


def _why_unknown(source: Source) -> str:
    if source.cut_at:
        return f"line {source.cut_at} ends in the middle of a JSON value, so the file is cut off."
    if source.has_values:
        return f"this JSON is in no format that agent-otel reads: {_KNOWN}."
    return f"no JSON found. Expected {_KNOWN}." if source.skipped else "the file is empty."
