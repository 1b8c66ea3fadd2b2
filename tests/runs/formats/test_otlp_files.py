"""OTLP/JSON and its relatives, and the same spans by way of the journal."""

import base64
import json

import pytest

from agent_otel import conventions as n
from agent_otel.notices import SourceError
from agent_otel.privacy.policy import ALL_CONTENT, NO_CONTENT
from agent_otel.runs.reading import read
from agent_otel.runs.to_journal import otlp_records, records_of
from support.processes import SHARED, needs_shared
from support.spans import (
    TRACE,
    at,
    audited,
    document,
    foreign,
    pairs,
    tokens,
    write_journal,
    write_lines,
)

CHAT = {n.OPERATION: "chat", n.REQUEST_MODEL: "gpt"}
AGENT = {n.OPERATION: "invoke_agent"}
TOOL = {n.OPERATION: "execute_tool", n.TOOL_NAME: "search"}
OLD_NAMES = {"gen_ai.usage.prompt_tokens": "30", "gen_ai.usage.completion_tokens": 3}
RUN = [
    foreign(1, 99, "invoke_agent", 0, 9, {**AGENT, **tokens(30, 3)}),
    foreign(2, 1, "chat", 1, 2, {**CHAT, **OLD_NAMES}),
    foreign(3, 1, "execute_tool search", 2, 4, TOOL, status={"code": 2, "message": "no SECRET"}),
]


@pytest.fixture
def file(tmp_path):
    return lambda *values, name="trace.json": write_lines(tmp_path / name, values)


def summary(found):
    keys = ("traces", "spans", "model_calls", "failed_tool_calls", "duration_ms")
    return [found["usage"]["input_tokens"], *(found[key] for key in keys)]


def respelled(change):
    return document([{**span, **change(span)} for span in RUN])


def ids(convert):
    return lambda span: {key: convert(span[key]) for key in ("traceId", "spanId", "parentSpanId")}


def snake_case(value):
    text = json.dumps(value)
    for word in "Spans", "Id", "Span", "Time", "Unix", "Nano", "Value":
        text = text.replace(word, "_" + word.lower())
    return json.loads(text)


def jaeger(span):
    tags = [{"key": p["key"], "value": next(iter(p["value"].values()))} for p in span["attributes"]]
    start, end = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
    parent = {"refType": "CHILD_OF", "traceID": TRACE, "spanID": span["parentSpanId"].lstrip("0")}
    return {
        "traceID": TRACE,
        "spanID": span["spanId"],
        "operationName": span["name"],
        "references": [parent],
        "startTime": start // 1000,
        "duration": (end - start) // 1000,
        "tags": [*tags, {"key": "error", "type": "bool", "value": "status" in span}],
        "logs": [],
        "processID": "p1",
    }


SPELLINGS = {
    "plain": [document(RUN)],
    "lines, with a span sent twice": [document(RUN[1:]), document(RUN[:2])],
    "upper-case ids": [respelled(ids(str.upper))],
    "base64 ids": [respelled(ids(lambda id: base64.b64encode(bytes.fromhex(id)).decode()))],
    "enum names": [
        respelled(lambda s: {"status": {"code": "STATUS_CODE_ERROR"}} if "status" in s else {})
    ],
    "snake case": [snake_case(document(RUN))],
    "Jaeger v3": [{"result": document(RUN)}],
    "Tempo v1": [{"batches": document(RUN)["resourceSpans"]}],
    "Tempo v2": [{"trace": document(RUN)}],
    "Jaeger": [{"data": [{"traceID": TRACE, "spans": [*map(jaeger, RUN)], "processes": {}}]}],
}


@pytest.mark.parametrize("values", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_facts(file, values):
    assert summary(audited(file(*values))) == [30, 1, 3, 1, 1, 9000]


def test_a_model_call_inside_a_tool_inside_a_model_span_is_its_own_call(file):
    spans = [
        foreign(1, 0, "call_llm", 0, 9, {**CHAT, **tokens(10, 1)}),
        foreign(2, 1, "tool", 1, 8, TOOL),
        foreign(3, 2, "chat", 2, 3, {**CHAT, **tokens(10, 1)}),
    ]

    assert summary(audited(file(document(spans))))[::3] == [20, 2]


def test_a_model_span_around_several_calls_is_not_a_call(file):
    spans = [
        foreign(1, 0, "with retries", 0, 9, {**CHAT, **tokens(30, 3), "operation.cost": 0.5}),
        foreign(2, 1, "chat", 1, 2, {**CHAT, **tokens(10, 1)}),
        foreign(3, 1, "chat", 2, 3, {**CHAT, **tokens(20, 2)}),
    ]

    found = audited(file(document(spans)))

    assert (found["usage"]["input_tokens"], found["model_calls"], found["cost_usd"]) == (30, 2, 0.5)


def test_two_libraries_spans_for_one_tool_call_count_once(file):
    call = {**TOOL, n.TOOL_CALL_ID: "c1"}
    spans = [foreign(1, 0, "a", 0, 2, call), foreign(2, 1, "b", 0, 2, call, status={"code": 2})]

    found = audited(file(document(spans)))

    assert (found["tool_calls"], found["failed_tool_calls"]) == (1, 1)


@pytest.mark.parametrize(("arguments", "repeated"), [('{"q": 1}', True), ("{}", False)])
def test_equal_arguments_make_a_repeat_unless_they_were_withheld(file, arguments, repeated):
    calls = [foreign(i, 1, "t", i, i + 1, {**TOOL, n.TOOL_ARGUMENTS: arguments}) for i in (2, 3)]

    found = audited(file(document([RUN[0], *calls])))

    assert [finding["code"] for finding in found["findings"]] == ["repeated_call"] * repeated


CLAUDE_COUNTS = {"session.id": "s", "input_tokens": 5, "output_tokens": 2, "cache_read_tokens": 90}


def claude_log(name, seconds, attributes):
    said = {"event.name": name, "session.id": "s", "prompt.id": "p1", **attributes}
    body = {"stringValue": f"claude_code.{name}"}
    return {"timeUnixNano": str(at(seconds)), "body": body, "attributes": pairs(said)}


@pytest.mark.parametrize("on_span", [{}, {"cost_usd": 0.25}])
def test_claude_codes_cost_counts_once_from_its_span_or_its_log(file, on_span):
    span = foreign(1, 0, "claude_code.llm_request", 0, 1, {**CLAUDE_COUNTS, **on_span})
    log = claude_log("api_request", 1, {**CLAUDE_COUNTS, "cost_usd": "0.25"})

    found = audited(file(document([log], signal="Logs"), document([span])))

    assert (found["cost_usd"], found["usage"]["input_tokens"], found["spans"]) == (0.25, 95, 1)


def test_claude_codes_log_events_alone_give_its_turns(file):
    bash = {"tool_name": "Bash", "tool_use_id": "a"}
    logs = [
        claude_log("user_prompt", 0, {"prompt": "SECRET"}),
        claude_log("api_request", 2, {**CLAUDE_COUNTS, "cost_usd": 0.25, "duration_ms": 1500}),
        claude_log("tool_decision", 3, {**bash, "decision": "accept", "source": "config"}),
        claude_log("tool_result", 5, {**bash, "success": "false", "duration_ms": "2000"}),
        claude_log("tool_decision", 6, {"tool_name": "Write", "decision": "reject"}),
    ]

    found = audited(file(document(logs, signal="Logs")))

    assert summary(found) == [95, 1, 4, 1, 1, 6000]
    assert (found["cost_usd"], found["denied_tool_calls"], found["exit_codes"]) == (0.25, 1, None)


@pytest.mark.parametrize("recovered", [False, True])
def test_a_claude_code_turn_that_ends_on_a_failed_request_failed(file, recovered):
    request = "claude_code.llm_request"
    spans = [
        foreign(1, 0, "claude_code.interaction", 0, 9),
        foreign(2, 1, request, 1, 2, {"success": False, "error_class": "model_not_found"}),
        foreign(3, 1, request, 2, 3, CLAUDE_COUNTS),
    ]

    found = audited(file(document(spans if recovered else spans[:2])))

    assert (found["failed"], found["errors"]) == (not recovered, {"model_not_found": 1})


def test_a_span_named_by_the_convention_needs_no_operation(file):
    spans = [foreign(1, 0, "invoke_agent a", 0, 2), foreign(2, 1, "execute_tool ls", 0, 1)]

    assert list(audited(file(document(spans)))["tools"]) == ["ls"]


def test_parents_in_a_cycle_lose_no_span(file):
    spans = [foreign(1, 2, "a", 0, 1), foreign(2, 1, "b", 0, 1), foreign(3, 3, "c", 0, 1)]

    assert audited(file(document(spans)))["spans"] == 3


def test_an_end_before_the_start_gives_no_duration(file):
    run = read([file(document([foreign(1, 0, "a", 5, 1)]))])

    assert (run.turns[0].duration_ms, len(run.notices)) == (None, 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spanId": ""}, "`spanId` is empty"),
        ({"traceId": None}, "traceId"),
        ({"startTimeUnixNano": "soon"}, "a time is not"),
        ({"attributes": {"a": 1}}, "attributes"),
    ],
)
def test_a_malformed_span_is_refused_with_its_line(file, change, cause):
    with pytest.raises(SourceError, match=f"trace.json:2: .*{cause}"):
        read([file(document(RUN), document([{**RUN[0], **change}]))])


def test_logs_and_metrics_become_records():
    point = {"timeUnixNano": "5", "asInt": "7", "attributes": pairs({"type": "input"})}
    metric = {"name": "tokens", "sum": {"dataPoints": [point], "aggregationTemporality": 2}}
    log = {"timeUnixNano": "4", "severityText": "Warning", "body": {"stringValue": "SECRET"}}
    both = {
        **document([log], signal="Logs"),
        "resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}],
    }

    log, point = otlp_records(both, NO_CONTENT)

    assert (log.severity, log.body, log.content) == (13, None, None)
    assert (point.value, point.cumulative, point.attributes) == (7, True, {"type": "input"})
    assert otlp_records(both, ALL_CONTENT)[0].content == {"body": "SECRET"}


def test_a_backend_that_adds_up_shipped_spans_is_right(file):
    shipped = list(records_of([file(document(RUN))], NO_CONTENT))

    usage = [(k, v) for span in shipped for k, v in span.attributes.items() if "usage" in k]
    assert dict(usage) == tokens(30, 3) and len(usage) == 2
    assert "SECRET" not in repr(shipped)


OTLP_SAMPLES = sorted(SHARED.glob("samples/*/*otlp*"))


@needs_shared
@pytest.mark.parametrize("path", OTLP_SAMPLES, ids=lambda path: path.name)
def test_spans_read_the_same_from_the_journal_and_after_shipping(path, journal, tmp_path):
    text = path.read_text("utf-8")
    lines = text.splitlines() if path.suffix == ".jsonl" else [text]
    values = [json.loads(line) for line in lines]
    documents = values[0] if isinstance(values[0], list) else values
    write_journal(journal, [r for one in documents for r in otlp_records(one, NO_CONTENT)])
    write_journal(tmp_path / "shipped", records_of([path], NO_CONTENT))

    expected = {**audited(path), "sources": ["journal"]}

    assert audited(journal) == expected
    assert audited(tmp_path / "shipped") == expected


def test_a_span_that_we_shipped_with_no_length_reads_back_with_none(tmp_path):
    def instant(span_id, timing):
        times = {"startTimeUnixNano": "5", "endTimeUnixNano": "5"}
        marks = [{"key": "agent_otel.timing", "value": {"stringValue": timing}}]
        return {"traceId": "a" * 32, "spanId": span_id * 16, **times, "attributes": marks}

    spans = [instant("1", "partial"), instant("2", "events")]
    file = tmp_path / "shipped.json"
    file.write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}))

    lengths = {span.span_id[0]: span.duration_ms for span in read([file]).spans()}
    assert lengths == {"1": None, "2": 0}
