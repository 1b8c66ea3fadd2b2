"""Writes what the command prints and what it exports to the journal, each thing once."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.journal.records import Log, Point, Record, Span, Start
from agent_otel.record.guard import report
from agent_otel.record.runtime import Recorder
from agent_otel.runs import to_journal
from agent_otel.runs.formats import registry
from agent_otel.runs.formats.stream import Parent


class Intake:
    """`line` and `request` may be called from any thread."""

    def __init__(
        self,
        wrapper: agent_trace.Interaction,
        env: Mapping[str, str],
        recorder: Recorder,
        *,
        receiving: bool,
    ) -> None:
        self._prompt_id = env[names.ENV_PROMPT_ID]
        self._write, self._content = recorder.sink.write, recorder.settings.content
        self._flags = int(wrapper.span.get_span_context().trace_flags)
        parent = Parent(str(wrapper.trace_id), str(wrapper.span_id), self._prompt_id)
        self._stream = to_journal.LiveStream(parent, self._content, recorder.sink)
        self._has_stream = False
        self._mergers = {
            name: each.merger(env, receiving) for name, each in registry.CLIENTS.items()
        }
        self._lock = threading.Lock()

    def line(self, line: bytes, arrived: int) -> None:
        if not self._has_stream and b'"type"' not in line:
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
            for merger in self._mergers.values():
                self._write_all(merger.finish())

    def _streamed(self, records: Iterable[Start | Span]) -> None:
        for record in records:
            self._has_stream, record.flags = True, self._flags
            merger = self._mergers[(record.resource or {})["service.name"]]
            self._write_all(merger.streamed(record))

    def _claim(self, record: Span | Log | Point) -> None:
        """Let the run's id select what did not join its trace. Most SDKs ignore TRACEPARENT."""
        if isinstance(record, Point):  # As a label, it would make a new series of each run.
            record.resource = {**(record.resource or {}), names.PROMPT_ID: self._prompt_id}
        elif (record.parent_id if isinstance(record, Span) else record.trace_id) is None:
            record.attributes.setdefault(names.PROMPT_ID, self._prompt_id)

    def _exported(self, span: Span) -> Sequence[Record]:
        # A program that uses agent-otel beside its own provider has journalled these itself.
        if span.scope and span.scope[0] == names.SCOPE_NAME:
            return []
        client = registry.SPAN_OWNERS.get(span.name) or registry.client_of(span.resource or {})
        return self._mergers[client].exported(span) if client else [span]

    def _write_all(self, records: Iterable[Record]) -> None:
        for record in records:
            self._write(record)
