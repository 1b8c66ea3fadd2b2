import shlex

import pytest

from support.clients import Offline, needs_clients
from support.journals import journal_text
from support.wrapped import WRAPPER, audit, query

pytestmark = needs_clients

USAGE = {"fresh": 10, "cache_read": 200, "output": 9}
FAIL = "echo my-private-words; exit 3"


def step(**answer):
    return {**answer, "usage": USAGE}


def tool(name, **arguments):
    return step(tools=[{"name": name, "input": arguments}])


def claude_script(background):
    delegation = {"description": "look", "prompt": "Look around", "subagent_type": "Explore"}
    return {
        "Look around": [tool("Bash", command="ls"), step(text="Nothing.")],
        "Find the bug": [
            tool("Bash", command=FAIL),
            tool("Write", file_path="notes.txt", content="my-private-words"),
            tool("Agent", **delegation, run_in_background=background),
            step(text="Done."),
            step(text="The subagent is done too."),
        ],
    }


@pytest.mark.parametrize("background", [False, True], ids=["subagent", "background subagent"])
def test_claude_code_leaves_all_three_signals_with_each_call_once(tmp_path, journal, background):
    offline = Offline(tmp_path, claude_script(background))
    offline.run([*WRAPPER, *offline.claude("Find the bug", "--allowedTools", "Agent,Bash")])

    calls = len(offline.requests)
    assert query(
        "SELECT (SELECT count(*) FROM spans WHERE kind = 'model') AS spans,"
        " (SELECT sum(input_tokens) FROM spans) AS input,"
        " (SELECT count(*) FROM logs WHERE name = 'claude_code.api_request') AS logs,"
        " (SELECT sum(value) FROM metrics WHERE name = 'claude_code.token.usage'"
        "  AND (attributes->>'type') = 'output') AS output"
    ) == [{"spans": calls, "input": calls * 210, "logs": calls, "output": calls * 9}]
    facts = audit()
    assert (facts["tool_calls"], facts["denied_tool_calls"], facts["exit_codes"]) == (4, 1, [3])
    assert facts["outcomes"] == {"completed": facts["turns"]} == {"completed": 1 + background}
    assert facts["cost_usd"] > 0
    assert "my-private-words" not in journal_text(journal)


def test_claude_code_with_plain_output_is_recorded_from_its_spans_alone(tmp_path):
    offline = Offline(tmp_path, {"Greet": [step(text="Hello.")]})
    assert offline.run([*WRAPPER, offline.claude_path, "-p", "Greet"]).stdout == "Hello.\n"

    facts = audit()
    assert (facts["turns"], facts["model_calls"], facts["usage"]["input_tokens"]) == (1, 1, 210)


@pytest.mark.parametrize("exporting", [False, True], ids=["stream", "stream and spans"])
def test_codex_counts_once(tmp_path, journal, exporting):
    offline = Offline(tmp_path, {"Check": [tool("exec_command", cmd=FAIL), step(text="Done.")]})
    command = offline.codex("Check")
    if exporting:
        exporter = 'otel.trace_exporter.otlp-http={endpoint="%s/v1/traces", protocol="binary"}'
        setting = f"$(printf {shlex.quote(exporter)} $OTEL_EXPORTER_OTLP_ENDPOINT)"
        command = ["sh", "-c", f'exec "$@" -c "{setting}"', "sh", *command]
    offline.run([*WRAPPER, *command])

    facts = audit()
    assert (facts["turns"], facts["tool_calls"], facts["exit_codes"]) == (1, 1, [3])
    assert facts["usage"]["input_tokens"] == 2 * 210
    assert bool(query("SELECT 1 FROM spans WHERE name = 'session_task.turn'")) == exporting
    assert "my-private-words" not in journal_text(journal)
