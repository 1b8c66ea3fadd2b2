"""Builds small journals and foreign files for the readers. Times are seconds after `BASE`."""

import json
from pathlib import Path

import msgspec

from agent_otel import conventions as names
from agent_otel.journal import folders, records
from agent_otel.runs.audit import audit_of
from agent_otel.runs.reading import read

BASE = 1_790_000_000 * 10**9
TRACE = "ab" * 16


def at(seconds):
    return BASE + round(seconds * 10**9)


def ours(span_id, parent, kind, start, end, attributes=(), *, error=False, **fields):
    """A record as our recorder writes it. With no `end`, only its start."""
    attributes = {names.KIND: kind, names.PROMPT_ID: fields.pop("prompt", "p1"), **dict(attributes)}
    name = fields.pop("name", kind)
    common = (fields.pop("trace", TRACE), span_id, parent, name, at(start), attributes)
    if end is None:
        return records.Start(*common, **fields)
    return records.Span(*common, end=at(end), status=2 if error else 0, **fields)


def tokens(given, output):
    return {names.USAGE["input_tokens"]: given, names.USAGE["output_tokens"]: output}


def writer_id(name):
    return name.encode().hex().zfill(16)[-16:]


def write_journal(folder, written, writer="w1", sequence=1, **header):
    writer = writer_id(writer)
    folder.mkdir(parents=True, exist_ok=True)
    first = records.Header(records.FORMAT, records.VERSION, writer, BASE, {}, **header)
    file = folders.data_file(folder, writer, sequence)
    file.write_bytes(b"".join(records.encode(record) + b"\n" for record in [first, *written]))
    return file


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values), "utf-8", newline="")
    return path


def pairs(attributes):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return [{"key": k, "value": {kinds[type(v)]: v}} for k, v in dict(attributes).items()]


def foreign(span_id, parent, name, start, end, attributes=(), **fields):
    """A span of OTLP/JSON, with `span_id` and `parent` as small numbers."""
    return {
        "traceId": TRACE,
        "spanId": f"{span_id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(at(start)),
        "endTimeUnixNano": str(at(end)),
        "attributes": pairs(attributes),
        **fields,
    }


def document(spans, service="app", signal="Spans"):
    scope = {"scope": {"name": "library"}, "spans" if signal == "Spans" else "logRecords": spans}
    resource = {"attributes": pairs({"service.name": service})}
    return {f"resource{signal}": [{"resource": resource, f"scope{signal}": [scope]}]}


def audited(*paths, detail=False):
    """What `audit --json` prints for these files or folders."""
    found = audit_of(read([*map(Path, paths)], detail=detail)).as_json()
    return msgspec.to_builtins(found, enc_hook=list)
