"""Reads back what real processes wrote to a journal folder."""

from agent_otel.journal import reader
from agent_otel.journal.records import Span


def journal_spans(folder):
    """The ended spans, in the order that they started."""
    lines = [line for file in folder.glob("*.jsonl") for line in file.read_bytes().splitlines()]
    spans = [record for record in reader.records(lines) if isinstance(record, Span)]
    return sorted(spans, key=lambda span: span.start)


def journal_text(folder):
    """Every byte under the folder."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return b"".join(file.read_bytes() for file in files).decode(errors="replace")
