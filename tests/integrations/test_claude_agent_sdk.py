"""The Claude Agent SDK adapter, with the real CLI against a scripted model."""

import json
import sys
from collections import Counter

import pytest

from agent_otel import conventions as names
from support.clients import CLAUDE_TRACING, OTLP, Offline, needs_clients
from support.models import usage_of
from support.processes import ROOT, cli, script

pytestmark = needs_clients
pytest.importorskip("claude_agent_sdk")

USAGE = {"fresh": 10, "cache_read": 200, "cache_write": 30, "output": 9}
PRELUDE = """
    import asyncio, contextlib, json, os, sys
    import claude_agent_sdk as sdk
    from agent_otel.integrations.claude_agent_sdk import ClaudeSDKClient, query
    from agent_otel.testing import capture

    async def approve(tool, arguments, context):
        return sdk.PermissionResultDeny() if tool == "Write" else sdk.PermissionResultAllow()

    async def refuse(given, call_id, context):
        decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
        return {"hookSpecificOutput": decision} if "secret" in str(given["tool_input"]) else {}

    options = sdk.ClaudeAgentOptions(
        cli_path=sys.argv[1], model="claude-sonnet-4-5", permission_mode="default",
        disallowed_tools=["Bash(rm *)"], can_use_tool=approve,
        hooks={"PreToolUse": [sdk.HookMatcher("Read", [refuse])]},
    )
    seen = []
"""
QUERY = """
    async def main():
        async for message in query(prompt="Run it", options=options):
            seen.append(type(message).__name__)
"""
CAPTURED = """
    with capture() as recorded, contextlib.suppress(sdk.ClaudeSDKError):
        asyncio.run(main())
    turns = [span.attributes for span in recorded.all("interaction")]
    print(json.dumps({"outline": recorded.outline(), "seen": seen, "turns": turns}))
"""
CALL = "chat claude-sonnet-4-5 in=240 out=9"


def calling(name, **arguments):
    return {"tools": [{"name": name, "input": arguments}], "usage": USAGE}


SAYING = {"text": "Done.", "usage": USAGE}
DELEGATING = {
    "SUBTASK": [calling("Bash", command="echo hi"), SAYING],
    "Run it": [
        calling(
            "Agent",
            description="d",
            prompt="SUBTASK",
            subagent_type="general-purpose",
            run_in_background=False,
        ),
        SAYING,
    ],
}


def captured(folder, steps, harness=QUERY):
    offline = Offline(folder, steps)
    done = offline.run([*script(folder, PRELUDE + harness + CAPTURED), offline.claude_path])
    assert "agent-otel" not in done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def test_each_way_that_a_tool_call_can_end(tmp_path):
    steps = [
        calling("Bash", command="touch a; exit 3"),
        calling("Write", file_path="x.txt", content="a"),
        calling("Bash", command="rm a"),
        calling("Read", file_path="secret.txt"),
        calling("Read", wrong=1),
        SAYING,
    ]
    result = captured(tmp_path, {"Run it": steps})

    assert [line for line in result["outline"] if line != f"  {CALL}"] == [
        "interaction claude",
        "  execute_tool Bash error=nonzero_exit",
        "    permission_wait decision=allow by=user",
        "    execution exit_code=3 error=nonzero_exit",
        "  execute_tool Write decision=deny",
        "    permission_wait decision=deny by=user",
        "  execute_tool Bash decision=deny",
        "    permission_wait decision=deny by=rule",
        "  execute_tool Read decision=deny",
        "    hook PreToolUse",
        "    permission_wait decision=deny by=hook",
        "  execute_tool Read error=tool_error",
    ]
    assert result["outline"].count(f"  {CALL}") == 6
    assert "StreamEvent" not in result["seen"]
    assert result["seen"].count("SystemMessage") == 2  # The start, and the rule's denial.


def test_a_subagents_tokens_are_in_the_totals(tmp_path):
    result = captured(tmp_path, DELEGATING)

    assert result["outline"] == [
        "interaction claude",
        f"  {CALL}",
        "  execute_tool Agent",
        "    execution",
        "    invoke_agent general-purpose",
        "      execute_tool Bash",
        "        execution",
        f"  {CALL}",
        "  chat claude-sonnet-4-5 in=480 out=18",
    ]
    (turn,) = result["turns"]
    assert turn[names.TOTALS["input_tokens"]] == 4 * 240
    assert turn[names.COST] > 0
    assert names.SESSION_ID in turn


def test_each_prompt_to_a_client_is_a_turn_with_its_own_tokens_and_cost(tmp_path):
    harness = """
    async def main():
        async with ClaudeSDKClient(options) as client:
            for _ in range(2):
                await client.query("Run it")
                seen.extend([type(message).__name__ async for message in client.receive_response()])
    """.rstrip(" ")
    result = captured(tmp_path, {"Run it": [SAYING, SAYING]}, harness)

    assert result["outline"] == ["interaction claude", f"  {CALL}"] * 2
    assert result["seen"] == ["SystemMessage", "AssistantMessage", "ResultMessage"] * 2
    first, second = result["turns"]
    assert first[names.COST] == pytest.approx(second[names.COST])
    assert first[names.SESSION_ID] == second[names.SESSION_ID]


@pytest.mark.parametrize(
    "imported", ["query", "ClaudeSDKClient", "sdk.query", "sdk.ClaudeSDKClient"]
)
def test_instrument_traces_the_sdks_own_names_and_the_adapters_once(tmp_path, imported):
    by_query = f"""
        async for message in {imported}(prompt="Run it", options=options):
            pass
    """
    by_client = f"""
        async with {imported}(options) as client:
            await client.query("Run it")
            [message async for message in client.receive_response()]
    """
    harness = f"""
    import agent_otel
    agent_otel.instrument()

    async def main():{by_query if imported.endswith("query") else by_client}
    """.rstrip(" ")
    result = captured(tmp_path, {"Run it": [SAYING]}, harness)

    assert result["outline"] == ["interaction claude", f"  {CALL}"]


def test_a_resumed_session_does_not_count_its_past_again(tmp_path):
    harness = """
    async def main():
        async for message in query(prompt="Run it", options=options):
            options.resume = getattr(message, "session_id", None)
        async for message in query(prompt="Run it", options=options):
            pass
    """.rstrip(" ")
    result = captured(tmp_path, {"Run it": [SAYING, SAYING]}, harness)

    assert result["outline"] == ["interaction claude", f"  {CALL}"] * 2


def test_stopping_at_the_result_is_no_cancellation(tmp_path):
    harness = """
    async def main():
        async for message in query(prompt="Run it", options=options):
            if isinstance(message, sdk.ResultMessage):
                return
    """.rstrip(" ")
    result = captured(tmp_path, {"Run it": [SAYING]}, harness)

    assert result["outline"] == ["interaction claude", f"  {CALL}"]


def test_a_model_that_fails_fails_the_turn(tmp_path):
    (turn,) = captured(tmp_path, {"Run it": [{"status": 400}]})["turns"]

    assert turn[names.ERROR_TYPE] == "400"


@pytest.mark.parametrize("cli_spans", [True, False])
def test_the_clis_spans_share_the_trace_and_each_token_counts_once(tmp_path, cli_spans):
    offline = Offline(tmp_path, DELEGATING)
    command = script(tmp_path, PRELUDE + QUERY + "    asyncio.run(main())")
    switch = CLAUDE_TRACING if cli_spans else {}
    offline.run([*command, offline.claude_path], env={**OTLP, **switch})

    spans = {span["name"]: span for span in offline.spans}
    assert len({span["trace_id"] for span in offline.spans}) == 1
    assert ("claude_code.interaction" in spans) is cli_spans
    if cli_spans:
        assert (
            spans["claude_code.interaction"]["parent_id"] == spans["interaction claude"]["span_id"]
        )
    sums = sum((Counter(usage_of(span["attributes"])) for span in offline.spans), Counter())
    assert (sums["input_tokens"], sums["output_tokens"]) == (4 * 240, 4 * 9)
    for source in ([], [tmp_path / "received" / "traces.jsonl"]):
        facts = json.loads(cli("audit", "--json", *source).stdout)
        assert (facts["usage"]["input_tokens"], facts["tool_calls"]) == (4 * 240, 2)


def test_the_example_runs_with_no_key(tmp_path):
    offline = Offline(tmp_path, {})
    example = ROOT / "examples" / "claude_agent_notes.py"
    done = offline.run([sys.executable, example, "--cli", offline.claude_path])

    facts = json.loads(cli("audit", "--json").stdout)
    assert "I wrote the note" in done.stdout
    assert [facts[key] for key in ("tool_calls", "denied_tool_calls", "error_spans")] == [2, 1, 0]
    assert facts["usage"]["output_tokens"] == 90
