"""A client's event stream becomes spans, and with the client's own spans nothing counts twice."""

import json
import os
import subprocess
import time

import pytest

from agent_otel import conventions as names
from support.collector import Collector, wait_until
from support.journals import journal_spans, journal_text
from support.processes import SHARED, needs_shared, posix_only, run
from support.wrapped import WRAPPER, audit, python, query

CAPTURED = SHARED / "samples" / "captured"
COUNTED = ("tool_calls", "failed_tool_calls", "denied_tool_calls", "exit_codes", "usage")
COMMAND = {"id": "item_0", "type": "command_execution", "command": "cat my-private-file"}
CODEX = [
    {"type": "thread.started", "thread_id": "thread-1"},
    {"type": "turn.started"},
    {"type": "item.started", "item": COMMAND},
    {"type": "item.completed", "item": {**COMMAND, "exit_code": 127, "status": "failed"}},
    {"type": "turn.completed", "usage": {"input_tokens": 100, "output_tokens": 7}},
]
CAT = python(
    """
    import sys
    while line := sys.stdin.readline():
        print(line, end="", flush=True)
    """
)
# Prints a captured stream, then exports the same run's first N spans, moved under the wrapper.
REPLAY = python(
    """
    import json, os, sys, urllib.request

    stream, exported, left = sys.argv[1], sys.argv[2], int(sys.argv[3])
    _, trace_id, wrapper, _ = os.environ["TRACEPARENT"].split("-")
    sys.stdout.buffer.write(open(stream, "rb").read())
    sys.stdout.flush()
    sys.stdin.read()
    for document in map(json.loads, open(exported, "rb")):
        for resource in document.get("resourceSpans", ()):
            for scope in resource["scopeSpans"]:
                del scope["spans"][left:]
                left -= len(scope["spans"])
                for span in scope["spans"]:
                    span["traceId"] = trace_id
                    if span["name"] == "claude_code.interaction":
                        span["parentSpanId"] = wrapper
        signal = {"S": "traces", "L": "logs", "M": "metrics"}[next(iter(document))[8]]
        url = f"{os.environ['OTEL_EXPORTER_OTLP_ENDPOINT']}/v1/{signal}"
        body, headers = json.dumps(document).encode(), {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, body, headers)).close()
    """
)


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def replay(name, first=10_000, env=None):
    """The spans are sent only once the stream has come through, as a real client's batches are."""
    stream = CAPTURED / f"{name}.jsonl"
    with subprocess.Popen(
        [*WRAPPER, *REPLAY, stream, CAPTURED / f"{name}.otlp.jsonl", str(first)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **(env or {})},
    ) as process:
        assert process.stdout.read(stream.stat().st_size) == stream.read_bytes()
    assert process.returncode == 0
    return audit(), audit(stream)


def test_spans_are_written_while_the_command_runs_with_the_times_of_arrival(journal):
    with subprocess.Popen(
        [*WRAPPER, *CAT], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as process:
        print("a warning\n" + lines(CODEX[:3]), end="", file=process.stdin, flush=True)
        wait_until(lambda: "command_execution" in journal_text(journal))
        in_between = time.time_ns()
        process.stdin.write(lines(CODEX[3:]))

    tool, turn, wrapper = sorted(journal_spans(journal), key=lambda span: span.name)
    assert (turn.parent_id, tool.parent_id) == (wrapper.span_id, turn.span_id)
    assert tool.start < in_between <= tool.end
    assert tool.attributes["agent_otel.timing"] == "arrival"
    assert "my-private-file" not in journal_text(journal)
    facts = audit()
    assert (facts["turns"], facts["exit_codes"], facts["usage"]["input_tokens"]) == (1, [127], 100)


def test_a_stream_that_is_cut_off_gives_what_it_has_as_unfinished(journal):
    run([*WRAPPER, *CAT], input=lines(CODEX[:3]) + '{"type": "item.comp')
    unfinished = [span.attributes.get(names.UNFINISHED) for span in journal_spans(journal)]
    assert unfinished == [None, True, True]


def test_other_json_is_not_mistaken_for_a_stream(journal):
    run([*WRAPPER, *CAT], input=lines([{"type": "error"}, {"type": "result"}, {"a": [{}]}]))
    assert len(journal_spans(journal)) == 1


@posix_only
@pytest.mark.parametrize(("words", "spans"), [([], 1), (["exec", "--json"], 3)])
def test_a_terminal_is_read_only_if_the_arguments_ask_for_events(journal, words, spans):
    keyboard, terminal = os.openpty()
    subprocess.run([*WRAPPER, *CAT, *words], input=lines(CODEX).encode(), stdout=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert len(journal_spans(journal)) == spans


@pytest.mark.parametrize(("sampler", "sent"), [("always_on", 3), ("always_off", 0)])
def test_the_streams_spans_are_exported_with_their_wrapper_or_not_at_all(sampler, sent):
    with Collector() as collector:
        env = {**collector.env(), "OTEL_TRACES_SAMPLER": sampler}
        run([*WRAPPER, *CAT], input=lines(CODEX), env=env)
    assert len(collector.spans) == sent


@needs_shared
@pytest.mark.parametrize("name", ["claude-basic", "claude-subagent"])
def test_claude_codes_spans_count_once_and_gain_what_only_its_stream_shows(name):
    both, stream = replay(name)
    exported = audit(CAPTURED / f"{name}.otlp.jsonl")

    assert (both["turns"], both["outcomes"]) == (1, {"completed": 1})
    assert (both["model_calls"], both["usage"]) == (exported["model_calls"], exported["usage"])
    for fact in ("tool_calls", "failed_tool_calls", "denied_tool_calls", "exit_codes", "hooks"):
        assert both[fact] == stream[fact], fact
    assert both["cost_usd"] == pytest.approx(stream["cost_usd"])


@needs_shared
def test_where_claude_code_exports_nothing_its_stream_is_the_record():
    both, stream = replay("claude-basic", first=0)
    assert [both[fact] for fact in COUNTED] == [stream[fact] for fact in COUNTED]


@needs_shared
def test_the_stream_fills_in_what_a_killed_claude_code_had_not_yet_exported():
    both, stream = replay("claude-basic", first=8)

    assert query("SELECT 1 FROM spans WHERE name = 'claude_code.llm_request'")
    for fact in ("turns", "model_calls", "tool_calls", "failed_tool_calls", "exit_codes"):
        assert both[fact] == stream[fact], fact
    assert both["usage"]["input_tokens"] == stream["usage"]["input_tokens"]


@needs_shared
def test_a_collector_that_claude_code_exports_to_does_not_get_the_stream_as_well():
    switches = {"CLAUDE_CODE_ENABLE_TELEMETRY": "1", "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1"}
    with Collector("http/json") as collector:
        here, stream = replay("claude-basic", env={**collector.env("traces"), **switches})

    assert sum(span["attributes"].get(names.KIND) is not None for span in collector.spans) == 1
    assert [here[fact] for fact in COUNTED] == [stream[fact] for fact in COUNTED]


@needs_shared
def test_codexs_own_spans_are_kept_and_its_stream_is_what_counts():
    both, stream = replay("codex-traced")

    assert both["turns"] == 1
    assert [both[fact] for fact in COUNTED] == [stream[fact] for fact in COUNTED]
    assert query("SELECT 1 FROM spans WHERE name = 'session_task.turn'")
