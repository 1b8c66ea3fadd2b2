"""Writes what the command prints and what it exports to the journal, each thing once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.journal.records import Log, Point, Record, Span, Start
from agent_otel.record.guard import report
from agent_otel.runs import to_journal
from agent_otel.runs.dialects import CLAUDE_KINDS as CLAUDE_KINDS
from agent_otel.runs.formats.claude_code import merge


class Intake:
    """`line` and `request` may be called from any thread.

    `receiving` says that Claude Code's own spans come to us, and `sent_elsewhere` that they go
    straight to the user's collector, which must then not get the stream's spans too.
    """

    def __init__(
        self,
        wrapper: agent_trace.Interaction,
        prompt_id: str,
        write: Callable[[Record], None],
        *,
        content: bool,
        receiving: bool,
        sent_elsewhere: bool,
    ) -> None:
        self._prompt_id = prompt_id
        self._write = write
        self._content = content
        self._receiving = receiving
        self._sent_elsewhere = sent_elsewhere
        self._flags = int(wrapper.span.get_span_context().trace_flags)
        self._stream = to_journal.LiveStream(
            str(wrapper.trace_id), str(wrapper.span_id), prompt_id, content
        )
        # Those whose stream has been seen.
        self._clients: set[str] = set()
        self._merger = merge.Merger()
        self._lock = threading.Lock()

    def line(self, line: bytes, arrived: int) -> None:
        if not self._clients and b'"type"' not in line:
            return  # Most JSON that programs print is a log, and parsing it would slow them.
        try:
            with self._lock:
                self._streamed(self._stream.feed(line, arrived))
        except Exception as error:  # The command's output has to keep flowing.
            report("a line of the command's output", error)

    def request(self, document: dict[str, Any]) -> None:
        """Raises `ValueError` if the document is not OTLP."""
        records = to_journal.otlp_records(document, self._content)
        with self._lock:
            for record in records:
                self._claim(record)
                self._write_all(self._exported(record) if isinstance(record, Span) else [record])

    def finish(self) -> None:
        with self._lock:
            self._streamed(self._stream.finish(time.time_ns()))
            self._write_all(self._merger.finish())

    def _streamed(self, records: Iterable[Start | Span]) -> None:
        for record in records:
            self._clients.add(client := _service(record))
            is_claude = client == "claude-code"
            record.flags = self._flags
            record.hosted = is_claude and self._sent_elsewhere
            if not (is_claude and self._receiving):
                self._write(record)
            elif isinstance(record, Span):
                self._write_all(self._merger.streamed(record))
            else:
                self._merger.expect(record.attributes)

    def _claim(self, record: Span | Log | Point) -> None:
        """Let the run's id select what did not join its trace. Most SDKs ignore TRACEPARENT."""
        if isinstance(record, Point):  # As a label, it would make a new series of each run.
            record.resource = {**(record.resource or {}), names.PROMPT_ID: self._prompt_id}
        elif (record.parent_id if isinstance(record, Span) else record.trace_id) is None:
            record.attributes.setdefault(names.PROMPT_ID, self._prompt_id)

    def _exported(self, span: Span) -> list[Span]:
        # A program that uses agent-otel beside its own provider has journalled these itself.
        if span.scope and span.scope[0] == names.SCOPE_NAME:
            return []
        if span.name in CLAUDE_KINDS:
            return self._merger.exported(span)
        if "codex" in self._clients and _service(span).startswith("codex"):
            return [merge.uncounted(span)]
        return [span]

    def _write_all(self, records: Iterable[Record]) -> None:
        for record in records:
            self._write(record)


def _service(record: Start | Span) -> str:
    return str((record.resource or {}).get("service.name"))
