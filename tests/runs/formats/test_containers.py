"""A file reads the same in any compression or framing that OpenTelemetry's tools write."""

import gzip
import json
import sys

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agent_otel.notices import SourceError
from agent_otel.otlp.json_mapping import from_json
from agent_otel.runs.formats import containers
from agent_otel.runs.reading import read
from support.processes import ROOT, run, script
from support.spans import audited, document, foreign, write_lines

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FILES = sorted((ROOT / "tests" / "fixtures" / "formats").iterdir())
CALL = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 9}
DOCUMENTS = [document([foreign(n, n - 1, "chat", n, n + 1, CALL | {"n": n})]) for n in (1, 2, 3)]
MESSAGES = [from_json(each, ExportTraceServiceRequest).SerializeToString() for each in DOCUMENTS]


def framed(messages, pack=bytes):
    return b"".join(len(data).to_bytes(4, "big") + data for data in map(pack, messages))


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_any_format_may_be_compressed_in_several_parts(tmp_path, file, pack):
    data = file.read_bytes()
    (tmp_path / "run").write_bytes(pack(data[:99]) + pack(data[99:]))

    assert audited(tmp_path / "run") == audited(file)


@pytest.mark.parametrize(
    "data",
    [
        b"".join(MESSAGES),
        gzip.compress(b"".join(MESSAGES)),
        framed(MESSAGES),
        framed(MESSAGES, zstd.compress),
        zstd.compress(framed(MESSAGES)),
        framed([json.dumps(each).encode() for each in DOCUMENTS], zstd.compress),
    ],
    ids=["whole", "gzip", "framed", "framed zstd", "zstd of frames", "framed zstd of JSON"],
)
def test_protobuf_and_the_collectors_frames_read_as_json_does(tmp_path, data):
    (tmp_path / "run").write_bytes(data)

    assert audited(tmp_path / "run") == audited(write_lines(tmp_path / "run.json", DOCUMENTS))


def test_the_signal_of_a_message_is_told_from_its_fields(tmp_path):
    logs = document([{"timeUnixNano": "5", "eventName": "started"}], signal="Logs")
    metric = {"name": "sixteen_letters_", "description": "8letters", "sum": {"dataPoints": [{}]}}
    metrics = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}
    others = (
        from_json(logs, ExportLogsServiceRequest),
        from_json(metrics, ExportMetricsServiceRequest),
    )
    (tmp_path / "run").write_bytes(framed([MESSAGES[0], *(m.SerializeToString() for m in others)]))

    found = read([tmp_path / "run"])

    assert [len(each) for each in (list(found.spans()), found.logs, found.points)] == [1, 1, 1]


@pytest.mark.parametrize("join", [b"".join, framed], ids=["whole", "framed"])
def test_a_file_that_is_cut_anywhere_gives_its_whole_messages(tmp_path, join):
    for length in range(len(join(MESSAGES[:2])) + 1, len(join(MESSAGES))):
        (tmp_path / "run").write_bytes(join(MESSAGES)[:length])

        found = read([tmp_path / "run"])

        assert (len(list(found.spans())), "cut off" in found.notices[0]) == (2, True), length


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(containers, "FREE_BYTES", 1 << 20)
    (tmp_path / "run").write_bytes(pack(b" " * (30 << 20)))

    with pytest.raises(SourceError, match="over 300 times"):
        read([tmp_path / "run"])


def test_the_sdks_console_output_is_read_among_a_programs_own_lines(tmp_path):
    source = f"""
        from opentelemetry.sdk.trace import TracerProvider, export
        provider = TracerProvider()
        provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
        span = provider.get_tracer("app").start_as_current_span
        with span("agent"):
            for _ in range(2):
                with span("chat", attributes={CALL}):
                    print("Thinking.")
            try:
                with span("execute_tool grep"):
                    raise KeyError
            except KeyError:
                pass
    """
    (tmp_path / "out").write_text(run(script(tmp_path, source)).stdout, "utf-8")

    found = audited(tmp_path / "out")

    assert (found["turns"], found["usage"]["input_tokens"]) == (1, 18)
    assert (found["failed_tool_calls"], found["errors"]) == (1, {"KeyError": 1})
