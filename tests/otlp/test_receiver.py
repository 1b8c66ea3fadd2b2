"""The private receiver: what it takes, what it refuses, and what reaches the journal."""

import gzip
import http.client
import json
import socket
import zlib
from urllib.parse import urlsplit

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agent_otel.cli.running import environment
from agent_otel.otlp import decode
from agent_otel.otlp.json_mapping import from_json
from agent_otel.otlp.receiver import Receiver
from agent_otel.runs.formats.json_values import loose_json
from support.collector import Collector
from support.journals import journal_spans, journal_text
from support.processes import cli, run, script
from support.wrapped import WRAPPER, audit, python, query

SPAN = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "work", "startTimeUnixNano": "1"}
DOCUMENT = {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}
BODIES = {
    decode.JSON: json.dumps(DOCUMENT, indent=1).encode(),
    decode.PROTOBUF: from_json(DOCUMENT, ExportTraceServiceRequest).SerializeToString(),
}
KEY = "sk-ant-api03-" + "x7Q" * 30

STOCK_TRACING = """
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("stock")
"""
STOCK_PROGRAM = f"""{STOCK_TRACING}
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    logs = LoggerProvider()
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    metrics = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
    said = {{"gen_ai.input.messages": "my private words and {KEY}", "rows": 3}}
    with tracer.start_as_current_span("work", attributes=said):
        logs.get_logger("stock").emit(event_name="noted", body="my private diary")
        metrics.get_meter("stock").create_counter("jobs").add(7)
"""


@pytest.fixture
def receiver():
    stored = []
    with Receiver(stored.append, loose_json) as server:
        server.stored = stored
        yield server


def post(receiver, body, headers, path=None):
    url = urlsplit(receiver.endpoint)
    connection = http.client.HTTPConnection(url.netloc, timeout=30)
    try:
        connection.request("POST", path or f"{url.path}/v1/traces", body, headers)
        response = connection.getresponse()
        return response.status, response.getheader("Content-Type"), response.read()
    finally:
        connection.close()


@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize("encoding", ["identity", "gzip", "deflate"])
@pytest.mark.parametrize("chunked", [False, True])
def test_every_spelling_of_a_request_reads_the_same(receiver, kind, encoding, chunked):
    body = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}[encoding](
        BODIES[kind]
    )
    headers = {"Content-Type": f"{kind}; charset=utf-8", "Content-Encoding": encoding}
    answer = post(receiver, iter([body[:9], body[9:]]) if chunked else body, headers)

    assert answer == (200, kind, b"{}" if kind == decode.JSON else b"")
    assert receiver.stored == [DOCUMENT]


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Origin": "https://example.com"}, None, 403),
        ({"Content-Type": "text/plain"}, None, 415),
        ({"Content-Encoding": "br"}, None, 415),
        ({"Content-Encoding": "gzip"}, None, 400),
        ({"Content-Length": "-1"}, b"", 400),
        ({"Content-Length": "many"}, b"", 400),
        ({"Content-Type": decode.PROTOBUF}, b"\xff\xff", 400),
        ({}, b"[1]", 400),
        ({}, b'{"a":' * 100_000, 400),
        ({"Transfer-Encoding": "chunked"}, b"zz\r\n", 400),
        ({"Content-Length": str(decode.MAX_BYTES + 1)}, b"", 413),
        ({"Transfer-Encoding": "chunked"}, b"ffffffffff\r\n", 413),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_refused_and_the_next_is_served(receiver, headers, body, status):
    good = {"Content-Type": decode.JSON}
    body = BODIES[decode.JSON] if body is None else body
    assert post(receiver, body, {**good, **headers})[0] == status
    assert receiver.stored == []
    assert post(receiver, BODIES[decode.JSON], good)[0] == 200


def test_a_small_body_that_unpacks_past_the_bound_is_refused_and_said_once(receiver, capsys):
    body = gzip.compress(bytes(decode.MAX_BYTES + 1), compresslevel=1)
    headers = {"Content-Type": decode.JSON, "Content-Encoding": "gzip"}
    assert [post(receiver, body, headers)[0] for _ in range(2)] == [413, 413]
    assert capsys.readouterr().err.count("it is larger than 64 MiB") == 1


def test_without_the_secret_nothing_is_taken_or_said(receiver, capsys):
    for path in ("/v1/traces", f"/{'0' * 32}/v1/traces"):
        assert post(receiver, BODIES[decode.JSON], {"Content-Type": decode.JSON}, path)[0] == 403
    assert (receiver.stored, capsys.readouterr().err) == ([], "")
    assert receiver.server_address[0] == "127.0.0.1"


def test_a_request_whose_sender_did_not_wait_is_taken_and_then_the_port_closes():
    stored, body = [], BODIES[decode.JSON]
    with (
        Receiver(stored.append, loose_json) as server,
        socket.create_connection(server.server_address) as one,
    ):
        head = f"POST /{server.secret}/v1/traces HTTP/1.1\r\nContent-Type: {decode.JSON}\r\n"
        one.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    assert stored == [DOCUMENT]
    assert server.socket.fileno() == -1


def test_the_users_own_switches_stand_but_for_a_protocol_that_we_do_not_speak():
    given = {
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "grpc",
        "CLAUDE_CODE_ENABLE_TELEMETRY": "0",
    }
    env = environment.pointed_at("http://127.0.0.1:1/secret", given)
    assert [env.get(name) for name in given] == ["none", None, "0"]
    assert env["OTEL_EXPORTER_OTLP_PROTOCOL"] == "http/protobuf"


def test_all_three_signals_of_a_stock_program_land_in_the_tables_without_content(journal):
    with Collector() as proxy:
        env = {"HTTP_PROXY": proxy.endpoint, "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
        for prompt_id in ("this-run", "another"):
            done = cli("run", "--prompt-id", prompt_id, "--", *python(STOCK_PROGRAM), env=env)
            assert done.stderr == ""

    assert proxy.requests == []
    assert query(
        "SELECT (SELECT attributes->>'rows' FROM spans WHERE name = 'work') AS rows,"
        " (SELECT count(*) FROM logs JOIN spans USING (span_id) WHERE logs.name = 'noted') AS logs,"
        " (SELECT sum(value) FROM metrics WHERE name = 'jobs') AS jobs",
        "this-run",
    ) == [{"rows": "3", "logs": 1, "jobs": 7}]
    assert "my private" not in journal_text(journal)


@pytest.mark.parametrize("content", ["off", "local"])
def test_half_an_emoji_does_not_cost_the_batch(journal, content):
    half = {"stringValue": "cut \ud83d"}
    said = [{"key": key, "value": half} for key in ("tool.name", "text", "key \ud83d")]
    span = {**SPAN, "name": "cut \ud83d", "endTimeUnixNano": "2", "attributes": said}
    scope = {"scope": {"name": "\ud83d"}, "spans": [span]}
    document = {"resourceSpans": [{"resource": {"attributes": said}, "scopeSpans": [scope]}]}
    source = """
        import os, sys, urllib.request as http
        url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
        body = sys.stdin.buffer.read()
        http.urlopen(http.Request(url, body, {"Content-Type": "application/json"}))
    """
    run(
        [*WRAPPER, *python(source)], input=json.dumps(document), env={"AGENT_OTEL_CONTENT": content}
    )
    assert journal_spans(journal)[0].name == "span"


def test_content_follows_the_switch_and_is_scrubbed(journal):
    run([*WRAPPER, *python(STOCK_PROGRAM)], env={"AGENT_OTEL_CONTENT": "local"})
    text = journal_text(journal)
    assert "my private words" in text and "my private diary" in text and KEY not in text


def test_two_worktrees_keep_their_own_data_and_clean_removes_one(tmp_path, monkeypatch):
    monkeypatch.delenv("AGENT_OTEL_DIR")
    for name in ("one", "two"):
        (tmp_path / name / ".git").mkdir(parents=True)
        source = f"{STOCK_TRACING}\n    tracer.start_span('in {name}').end()"
        run([*WRAPPER, *python(source)], cwd=tmp_path / name, env={"HOME": str(tmp_path)})

    def seen(name):
        sql = "SELECT name FROM spans WHERE name LIKE 'in %'"
        done = cli("query", "--json", sql, cwd=tmp_path / name, env={"HOME": str(tmp_path)})
        return [row["name"] for row in json.loads(done.stdout)]

    assert (seen("one"), seen("two")) == (["in one"], ["in two"])
    cli("clean", cwd=tmp_path / "one", env={"HOME": str(tmp_path)})
    assert (seen("one"), seen("two")) == ([], ["in two"])


def test_with_an_endpoint_set_there_is_no_receiver_and_everything_goes_there(journal):
    source = f"{STOCK_TRACING}\n    tracer.start_span('work').end()"
    with Collector() as collector:
        cli("run", "--", *python(source), env=collector.env())
    assert [span.name[:11] for span in journal_spans(journal)] == ["interaction"]
    assert sorted(span["name"][:11] for span in collector.spans) == ["interaction", "work"]


TWO_TURNS = """
    for _ in range(2):
        with agent_trace.interaction(), agent_trace.model("m") as call:
            call.usage(input_tokens=10)
"""


@pytest.mark.parametrize("setup", ["", STOCK_TRACING], ids=["alone", "beside its own provider"])
@pytest.mark.parametrize("depth", [1, 2], ids=["one run", "a run in a run"])
def test_a_program_that_uses_agent_otel_is_stored_once_and_owes_nothing(
    tmp_path, journal, setup, depth
):
    done = run([*WRAPPER * depth, *script(tmp_path, setup + TWO_TURNS)])

    assert done.stderr == ""
    assert len(journal_spans(journal)) == depth + 4
    assert '"destinations"' not in journal_text(journal)
    facts = audit()
    assert (facts["turns"], facts["usage"]["input_tokens"]) == (2, 20)


def field(tag, data):
    size, head = len(data), [tag]
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + data


MANY = 2 * decode.MAX_PARTS
CROWDED = {
    "spans": (decode.PROTOBUF, field(0x0A, field(0x12, b"\x12\x00" * MANY))),
    "attributes": (decode.PROTOBUF, field(0x0A, field(0x12, field(0x12, b"\x4a\x00" * MANY)))),
    "objects": (decode.JSON, b'{"resourceSpans":[' + b"{}," * MANY + b"{}]}"),
    "numbers": (decode.JSON, b'{"resourceSpans":[' + b"0," * 4 * MANY + b"0]}"),
}


@pytest.mark.parametrize("parts", CROWDED)
def test_a_small_body_of_very_many_parts_is_refused(receiver, parts):
    kind, body = CROWDED[parts]
    headers = {"Content-Type": kind, "Content-Encoding": "gzip"}
    assert (post(receiver, gzip.compress(body), headers)[0], receiver.stored) == (413, [])


@pytest.mark.parametrize("kind", BODIES)
def test_brackets_in_text_are_no_parts(receiver, kind):
    span = {**SPAN, "name": '{"[\\' * decode.MAX_PARTS}
    document = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
    body = from_json(document, ExportTraceServiceRequest).SerializeToString()
    body = json.dumps(document).encode() if kind == decode.JSON else body
    assert (post(receiver, body, {"Content-Type": kind})[0], receiver.stored) == (200, [document])
