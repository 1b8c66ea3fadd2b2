"""Other tools' files are read right or refused by name, and a run counts once."""

import json
import shutil

import pytest

from agent_otel import conventions as names
from agent_otel.notices import SourceError
from agent_otel.runs.reading import read
from support.processes import ROOT, SHARED, cli, run, script
from support.spans import at, audited, document, foreign, pairs, write_lines

FIXTURES = ROOT / "tests" / "fixtures" / "formats"
LABELS = SHARED / "recordings" / "tools" / "expected.json"
RECORDINGS = json.loads(LABELS.read_text("utf-8")) if LABELS.exists() else {}
INIT = {"type": "system", "subtype": "init", "session_id": "s", "cwd": "/src"}
CHAT = {names.OPERATION: "chat", names.USAGE["input_tokens"]: 9}
TOOL = {names.OPERATION: "execute_tool", names.TOOL_NAME: "grep"}


def facts_of(tmp_path, *spans, service="app"):
    return audited(write_lines(tmp_path / "run.jsonl", [document(list(spans), service)]))


def tokens(found):
    return [
        found["usage"][f"{way}_tokens"] for way in ("input", "cache_read", "output", "reasoning")
    ]


@pytest.mark.parametrize("name", RECORDINGS)
def test_each_recording_gives_its_labelled_facts(name):
    expected, found = dict(RECORDINGS[name]), audited(LABELS.parent / name)
    usage = expected.pop("usage")
    del expected["note"]

    assert {key: found[key] for key in expected} == expected
    assert {key: found["usage"][key] for key in usage} == usage


@pytest.mark.parametrize(
    ("first", "named"),
    [
        (INIT | {"apiKeySource": "login"}, "Cursor"),
        (INIT | {"tools": [], "mcp_servers": [], "qwen_code_version": "1"}, "Qwen"),
        (INIT | {"tools": [], "mcp_servers": [], "session_id": "T-1"}, "Amp"),
        (INIT | {"tools": ["Read"]}, "another program"),
        ({"type": "init", "session_id": "s"}, "Gemini"),
        ({"trace_id": "r", "name": "n", "status": "success", "run_type": "llm"}, "LangSmith"),
        ({"trace_id": "t", "span_id": "s", "name": "n", "start_time_unix_nano": 1}, "no format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_look_alike_is_refused_by_name_and_stops_no_folder(tmp_path, first, named):
    rest = [{"type": "result", "subtype": "success"}] * ("session_id" in first)
    file = write_lines(tmp_path / "other.jsonl", [first, *rest])
    shutil.copy(FIXTURES / "codex.jsonl", tmp_path)

    with pytest.raises(SourceError, match=named):
        read([file])
    found = read([tmp_path])
    assert (len(found.turns), "passed over 1 file" in found.notices[-1]) == (1, True)


def test_under_run_a_look_alikes_calls_are_not_observed(tmp_path):
    events = [
        INIT | {"apiKeySource": "login"},
        {"type": "tool_call"},
        {"type": "result", "subtype": ""},
    ]
    source = "".join(f"print({json.dumps(event)!r})\n" for event in events)
    cli("run", "--", *script(tmp_path, source))

    assert json.loads(cli("audit", "--json").stdout)["tool_calls"] is None


@pytest.mark.parametrize(
    ("key", "usage"),
    [
        (
            "langfuse.observation.usage_details",
            {"input": 300, "input_cache_read": 200, "output": 20, "output_reasoning": 5},
        ),
        (
            "langfuse.observation.usage_details",
            {"prompt_tokens": 500, "completion_tokens": 25}
            | {"prompt_tokens_details": {"cached_tokens": 200}}
            | {"completion_tokens_details": {"reasoning_tokens": 5}},
        ),
        (
            "langsmith.metadata.usage_metadata",
            {"input_tokens": 500, "output_tokens": 25, "input_token_details": {"cache_read": 200}}
            | {"output_token_details": {"reasoning": 5}},
        ),
        (
            "mlflow.chat.tokenUsage",
            {"input_tokens": 500, "output_tokens": 25, "cache_read_input_tokens": 200}
            | {"reasoning_tokens": 5},
        ),
        (
            "response_data",
            {
                "usage": {"input_tokens": 300, "cache_read_input_tokens": 200, "output_tokens": 25}
                | {"output_tokens_details": {"reasoning_tokens": 5}}
            },
        ),
    ],
)
def test_usage_in_json_text_is_read_from_a_file_and_in_process(tmp_path, key, usage):
    said = {"mlflow.spanType": '"LLM"', key: json.dumps(usage)}
    source = f"""
        import agent_otel
        from opentelemetry import trace
        agent_otel.configure()
        trace.get_tracer("library").start_span("call", attributes={said}).end()
    """
    run(script(tmp_path, source))

    in_process = json.loads(cli("audit", "--json").stdout)
    for found in (facts_of(tmp_path, foreign(1, 0, "call", 0, 1, said)), in_process):
        assert (found["model_calls"], tokens(found)) == (1, [500, 200, 25, 5])


@pytest.mark.parametrize("fresh", [2999, 3001])
def test_the_bedrock_instrumentors_input_gains_the_cache_once(tmp_path, fresh):
    counts = {names.USAGE["input_tokens"]: fresh, names.USAGE["cache_read_tokens"]: 3000}
    export = document([foreign(1, 0, "chat", 0, 1, CHAT | counts)])
    group = export["resourceSpans"][0]
    group["scopeSpans"][0]["scope"]["name"] = "opentelemetry.instrumentation.bedrock"
    assert tokens(audited(write_lines(tmp_path / "raw.json", [export])))[0] == fresh + 3000


def event(kind):
    return [{"name": "exception", "attributes": pairs({"exception.type": kind})}]


@pytest.mark.parametrize(
    ("said", "fields", "failed", "cut_short"),
    [
        ({}, {"status": {"code": 1}, "events": event("KeyError")}, 1, 0),
        ({"exit_code": 2}, {}, 1, 0),
        ({"process.exit.code": 0}, {}, 0, 0),
        ({}, {"status": {"code": 2}, "events": event("asyncio.CancelledError")}, 0, 1),
        ({}, {"endTimeUnixNano": "0"}, 0, 1),
    ],
)
def test_a_tool_fails_or_is_cut_short_whatever_its_status(
    tmp_path, said, fields, failed, cut_short
):
    found = facts_of(tmp_path, foreign(1, 0, "grep", 0, 1, TOOL | said, **fields))

    assert (found["failed_tool_calls"], found["cut_short_calls"]) == (failed, cut_short)
    assert len(found["findings"]) >= cut_short


def test_a_tool_that_a_deadline_stops_has_a_finding(tmp_path):
    source = """
        import asyncio, contextlib
        async def main():
            with agent_trace.interaction(), contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(agent_trace.tool(asyncio.sleep)(60), 0.01)
        asyncio.run(main())
    """
    run(script(tmp_path, source))

    found = json.loads(cli("audit", "--json").stdout)
    assert (found["failed_tool_calls"], found["cut_short_calls"]) == (0, 1)
    assert [each["code"] for each in found["findings"]] == ["call_cut_short"]


def test_a_trace_with_no_agent_work_is_a_turn_only_alone(tmp_path):
    plain = foreign(1, 0, "Settings.load", 0, 1, traceId="cd" * 16, status={"code": 2})

    assert facts_of(tmp_path, plain)["turns"] == 1
    beside = facts_of(tmp_path, plain, foreign(2, 0, "chat", 2, 3, CHAT))
    assert (beside["turns"], beside["spans"], beside["findings"]) == (1, 2, [])


def test_time_goes_to_the_request_and_not_to_a_span_that_stays_open(tmp_path):
    found = facts_of(
        tmp_path,
        foreign(1, 0, "invoke_agent clerk", 0, 31),
        foreign(2, 1, "call_llm", 0, 31, CHAT),
        foreign(3, 2, "generate_content", 0, 1, CHAT),
        foreign(4, 1, "grep", 1, 31, TOOL),
    )

    assert (found["time"]["model_ms"], found["time"]["tool_ms"]) == (1000, 30000)


def test_work_in_the_background_is_part_of_the_duration(tmp_path):
    found = facts_of(
        tmp_path,
        foreign(1, 0, "claude_code.interaction", 0, 2, {"interaction.duration_ms": 2000}),
        foreign(2, 1, "claude_code.llm_request", 1, 40),
    )

    assert (found["duration_ms"], found["time"]["model_ms"]) == (40000, 39000)


def gemini_step(number, operation, **said):
    attributes = {names.OPERATION: operation, names.CONVERSATION_ID: "talk", **said}
    return foreign(number, 0, operation, number, number + 1, attributes, traceId=f"{number:032x}")


def test_gemini_clis_traces_are_joined_by_their_prompt(tmp_path):
    def call(number, prompt):
        said = {"gen_ai.prompt.name": prompt, names.USAGE["input_tokens"]: 9}
        return gemini_step(number, "llm_call", **said)

    steps = call(1, "p1"), gemini_step(2, "tool_call"), call(3, "p1"), call(4, "p2")
    file = write_lines(tmp_path / "run.jsonl", [document(list(steps), "gemini-cli")])

    assert [(turn.id, len(turn.spans)) for turn in read([file]).turns] == [("p1", 4), ("p2", 2)]


def test_qwen_codes_log_events_give_its_calls(tmp_path):
    def log(second, name, **said):
        attributes = {
            "event.name": f"qwen-code.{name}",
            "session.id": "s",
            "prompt_id": "p",
            **said,
        }
        return {"timeUnixNano": str(at(second)), "attributes": pairs(attributes)}

    logs = [
        log(1, "api_response", input_token_count=9, output_token_count=5, total_token_count=14),
        log(2, "tool_call", function_name="edit", success=False, decision="reject"),
        log(3, "tool_call", function_name="read_file", success=False, error_type="not_found"),
    ]
    found = audited(write_lines(tmp_path / "run.jsonl", [document(logs, "qwen-code", "Logs")]))

    assert [found[f"{part}tool_calls"] for part in ("", "failed_", "denied_")] == [2, 1, 1]
    assert (found["turns"], tokens(found)[::2]) == (1, [9, 5])


@pytest.mark.parametrize("file", sorted(FIXTURES.iterdir()), ids=lambda file: file.name)
def test_two_copies_of_a_file_count_once(tmp_path, file):
    (tmp_path / "copy").write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))

    assert audited(file, tmp_path / "copy") == audited(file)


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")
@pytest.mark.parametrize("name", ["claude-basic", "claude-subagent", "codex-traced"])
def test_a_run_that_is_given_as_its_stream_and_its_telemetry_counts_once(name):
    stream, export = (SHARED / "samples" / "captured" / f"{name}{e}.jsonl" for e in ("", ".otlp"))
    keys = ("turns", "usage", "tool_calls", "exit_codes")

    assert [audited(export, stream)[key] for key in keys] == [audited(stream)[key] for key in keys]


def test_each_run_of_a_resumed_codex_thread_has_its_own_tokens(tmp_path):
    source = """
        import json, sys
        print(json.dumps({"type": "thread.started", "thread_id": "t"}))
        print(json.dumps({"type": "turn.completed", "usage": {"input_tokens": int(sys.argv[1])}}))
    """
    for running_total in (1000, 2500, 3000):
        cli("run", "--", *script(tmp_path, source), running_total)

    turns = json.loads(cli("list", "--json").stdout)
    assert [turn["usage"]["input_tokens"] for turn in turns] == [500, 1500, 1000]
