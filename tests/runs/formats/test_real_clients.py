"""The real Claude Code and Codex, started from an `execution` span with no change to the call."""

import json

from support.clients import CLAUDE_TRACING, CODEX_TRACING, OTLP, Offline, needs_clients
from support.processes import script

pytestmark = needs_clients

HARNESS = """
    import json, subprocess, sys

    with agent_trace.interaction("prompt-1"), agent_trace.tool("delegate"):
        with agent_trace.execution() as run:
            run.exited(subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode)
    print(json.dumps([run.trace_id, run.span_id]))
"""
SHOW_PARENT = "printenv TRACEPARENT > seen"
USAGE = {"fresh": 10, "cache_read": 200, "cache_write": 30, "output": 9}


def steps(tool):
    return {"Run the check": [{"tools": [tool], "usage": USAGE}, {"text": "Ok.", "usage": USAGE}]}


def start(offline, folder, client, env):
    return json.loads(offline.run([*script(folder, HARNESS), *client], env=env).stdout)


def ids(traceparent):
    return traceparent.split("-")[1:3]


def claude(folder):
    offline = Offline(folder, steps({"name": "Bash", "input": {"command": SHOW_PARENT}}))
    return offline, offline.claude("Run the check", "--allowedTools", "Bash")


def test_claude_code_nests_under_the_execution_and_passes_its_own_span_on(tmp_path):
    offline, command = claude(tmp_path)
    trace_id, execution = start(offline, tmp_path, command, CLAUDE_TRACING)

    by_name = {span["name"]: span for span in offline.spans}
    assert {span["trace_id"] for span in offline.spans} == {trace_id}
    assert by_name["execution"]["span_id"] == execution
    assert by_name["claude_code.interaction"]["parent_id"] == execution
    assert ids((offline.work / "seen").read_text()) == [
        trace_id,
        by_name["claude_code.tool.execution"]["span_id"],
    ]
    assert [ids(request["traceparent"])[0] for request in offline.requests] == [trace_id] * 2
    inputs = [span["attributes"].get("gen_ai.usage.input_tokens", 0) for span in offline.spans]
    assert sum(inputs) == 2 * 240


def test_claude_code_with_its_tracing_off_hands_our_span_to_its_commands(tmp_path):
    offline, command = claude(tmp_path)
    trace_id, execution = start(offline, tmp_path, command, OTLP)

    assert {span["scope"] for span in offline.spans} == {"agent_otel"}
    assert ids((offline.work / "seen").read_text()) == [trace_id, execution]


def test_codex_nests_under_the_execution_and_hands_our_span_to_its_commands(tmp_path):
    offline = Offline(tmp_path, steps({"name": "exec_command", "input": {"cmd": SHOW_PARENT}}))
    command = offline.codex("Run the check", *CODEX_TRACING)
    trace_id, execution = start(offline, tmp_path, command, OTLP)

    (root,) = (span for span in offline.spans if span["name"] == "codex.exec")
    assert [root["trace_id"], root["parent_id"]] == [trace_id, execution]
    responses = [span for span in offline.spans if span["name"] == "handle_responses"]
    assert {span["trace_id"] for span in responses} == {trace_id}
    assert sum(s["attributes"].get("gen_ai.usage.input_tokens", 0) for s in responses) == 2 * 240
    assert [ids(request["traceparent"])[0] for request in offline.requests] == [trace_id] * 2
    assert ids((offline.work / "seen").read_text()) == [trace_id, execution]
