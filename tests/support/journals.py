"""Reads back what real processes wrote to a journal folder."""

from agent_otel.journal import reader
from agent_otel.journal.records import Span
from agent_otel.runs.facts import error_type
from agent_otel.runs.reading import read
from agent_otel.semantics.usage import Usage


def journal_spans(folder):
    """The ended spans, in the order that they started."""
    lines = [line for file in folder.glob("*.jsonl") for line in file.read_bytes().splitlines()]
    spans = [record for record in reader.records(lines) if isinstance(record, Span)]
    return sorted(spans, key=lambda span: span.start)


def journal_text(folder):
    """Every byte under the folder."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return b"".join(file.read_bytes() for file in files).decode(errors="replace")


def outlines(folder):
    """Each turn's tree, in the words of `Recorded.outline`, with every call as it is counted."""
    return [list(map(_described, turn.spans)) for turn in read(journals=[folder]).turns]


def _described(span):
    usage = span.usage or Usage()
    facts = {
        "in": usage.input_tokens,
        "out": usage.output_tokens,
        "decision": span.permission,
        "exit_code": span.exit_code,
        "outcome": span.outcome,
        "error": error_type(span) if span.status == "error" else None,
    }
    said = (f" {name}={value}" for name, value in facts.items() if value is not None)
    return "  " * span.depth + span.name + "".join(said)
