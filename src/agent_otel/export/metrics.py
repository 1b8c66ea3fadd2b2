"""Derives metrics from span records as they are drained.

They cost the harness nothing, see every span whether it was sampled or not, and survive a crash,
because the running totals are saved with the checkpoint. A span that never ended has no duration.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from time import time_ns
from typing import Any

from agent_otel import conventions as names
from agent_otel.export.checkpoint import ScanState
from agent_otel.journal.records import FLAG_SAMPLED, STATUS_ERROR, Header, Span, Start
from agent_otel.otlp.instruments import INSTRUMENTS, Snapshot, Stream
from agent_otel.semantics import dialects
from agent_otel.semantics.usage import STANDARD_KEYS

MOST_STREAMS = 500
OVERFLOW: dict[str, bool | str] = {"otel.metric.overflow": True}
LABEL_LENGTH = 256
REMEMBERED_SESSIONS = 1000

# The metric, the value, and the labels that are not among the span's attributes.
Measurement = tuple[str, object, dict[str, Any] | None]


def count_session(reading: ScanState, start: Start) -> None:
    if start.attributes.get(names.KIND) == "interaction" and _is_turn(start):
        session = str(start.attributes.get(names.SESSION_ID, ""))
        if session not in reading.sessions:
            reading.sessions = [*reading.sessions[1 - REMEMBERED_SESSIONS :], session]
            _add(reading, names.METRIC_SESSIONS, 1, {})


def count_span(reading: ScanState, span: Span) -> None:
    for name, value, extra in _measurements(span):
        if isinstance(value, int | float) and 0 <= value < math.inf:
            stream = _add(
                reading, name, value, span.attributes | extra if extra else span.attributes
            )
            if span.flags & FLAG_SAMPLED:
                stream.exemplar = (span.trace_id, span.span_id, span.end, value)


def snapshot(reading: ScanState, header: Header, *, delta: bool) -> Snapshot | None:
    """The totals to report, if any are due. `reading` then counts them as reported."""
    if not reading.reported:
        _add(reading, names.METRIC_SESSIONS, 0, {})
    if not reading.unreported:
        return None
    start = (reading.reported if delta else 0) or header.created or time_ns()
    reading.reported = max(time_ns(), reading.reported + 1, start + 1)
    reading.unreported = False
    taken = Snapshot(reading.streams, start, reading.reported, delta)
    if delta:
        reading.streams = {}
    return taken


def _is_turn(record: Start | Span) -> bool:
    return not record.nested and names.WRAPPER not in record.attributes


def _measurements(span: Span) -> Iterator[Measurement]:
    get = span.attributes.get
    kind = get(names.KIND)
    seconds = None if get(names.UNFINISHED) else (span.end - span.start) / 1e9
    yield from _model_measurements(span, seconds)
    if kind == "tool" and get(names.OUTCOME) != "suspended":
        yield names.METRIC_TOOL_DURATION, seconds, None
        if span.status == STATUS_ERROR:
            yield names.METRIC_TOOL_FAILURES, 1, None
        if get(names.COVERAGE_RISK) is True:
            yield names.METRIC_COVERAGE_RISKS, 1, None
    elif kind == "permission_wait":
        yield names.METRIC_PERMISSION_WAIT, seconds, None
    elif kind == "skill":
        yield names.METRIC_SKILLS, 1, None
    elif kind == "context" and isinstance(missing := get(names.CONTEXT_MISSING), list):
        for ref in missing:
            yield names.METRIC_CONTEXT_MISSING, 1, {names.REF: ref}
    elif kind == "subagent" or (kind == "interaction" and span.nested):
        yield names.METRIC_TURN_DURATION, seconds, {names.KIND: "subagent"}
    elif kind == "interaction" and _is_turn(span):
        yield names.METRIC_TURN_DURATION, seconds, None
        if get(names.OUTCOME) != "suspended":
            yield names.METRIC_OUTCOMES, 1, None
        calls = [get(names.TOTALS[field]) for field in ("model_calls", "tool_calls")]
        if seconds is not None and (calls != [None, None] or get(names.WATCHED)):
            yield names.METRIC_STEPS, sum(n for n in calls if isinstance(n, int)), None


def _model_measurements(span: Span, seconds: float | None) -> Iterator[Measurement]:
    """A record that no recorder counted, such as one made from a stream, adds what it exports."""
    get, counted = span.attributes.get, span.counted
    is_call = counted.is_call if counted else get(names.KIND) == "model"
    given, output, *_, cost = counted.usage if counted else map(get, STANDARD_KEYS)
    if is_call or (given, output, cost) != (None, None, None):
        labels = _labels_of(span) if span.scope else {}
        if is_call and not (counted and counted.duplicates):
            yield names.METRIC_MODEL_DURATION, seconds, labels
        if not counted or counted.times_stream:
            yield names.METRIC_TIME_TO_FIRST_CHUNK, get(names.TIME_TO_FIRST_CHUNK), labels
        yield names.METRIC_COST, cost, labels
        yield names.METRIC_TOKEN_USAGE, given, {**labels, names.TOKEN_TYPE: "input"}
        yield names.METRIC_TOKEN_USAGE, output, {**labels, names.TOKEN_TYPE: "output"}


def _labels_of(span: Span) -> dict[str, Any]:
    """Another library may have names of its own for the model and the provider."""
    get, keys = span.attributes.get, dialects.keys_among(tuple(span.attributes))
    model = get(names.REQUEST_MODEL) or get(keys.model)
    return {names.REQUEST_MODEL: model, names.PROVIDER: get(keys.provider)}


def _add(reading: ScanState, name: str, value: float, attributes: dict[str, Any]) -> Stream:
    instrument = INSTRUMENTS[name]
    streams = reading.streams.setdefault(name, {})
    key = repr([*map(attributes.get, instrument.labels)])[: LABEL_LENGTH * 8]
    if key not in streams:
        labels = {
            label: given if isinstance(given, bool) else str(given)[:LABEL_LENGTH]
            for label in instrument.labels
            if (given := attributes.get(label)) is not None
        }
        if len(streams) >= MOST_STREAMS:
            key, labels = "overflow", OVERFLOW
        buckets = [0] * (len(instrument.bounds) + 1) if instrument.bounds else []
        streams.setdefault(key, Stream(labels, buckets=buckets))
    stream = streams[key]
    stream.total += value
    if instrument.bounds:
        stream.buckets[bisect_left(instrument.bounds, value)] += 1
        if stream.low is None or value < stream.low:
            stream.low = value
        if stream.high is None or value > stream.high:
            stream.high = value
    reading.unreported = True
    return stream
