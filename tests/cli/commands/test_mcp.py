import asyncio
import json
import os
import sys

import pytest

from agent_otel import agent_trace
from agent_otel.cli.mcp_tools import ANSWER_CHARACTERS
from support.querying import SUPPLIER_HEALTH, recording, supplier_run

mcp = pytest.importorskip("mcp")


def ask(*calls, sources=()):
    """The server's tool names, and for each call whether it failed and its text."""

    async def session():
        arguments = ["-m", "agent_otel", "mcp", *map(str, sources)]
        server = mcp.StdioServerParameters(
            command=sys.executable, args=arguments, env=dict(os.environ)
        )
        async with mcp.Client(mcp.stdio_client(server, sys.__stderr__)) as client:
            listed = await client.list_tools()
            answers = [await client.call_tool(*call) for call in calls]
        return listed.tools, [(a.is_error, a.content[0].text) for a in answers]

    return asyncio.run(session())


def test_a_real_client_drives_every_tool(journal, tmp_path):
    supplier_run(journal, "faulty")
    fixed = str(supplier_run(tmp_path / "fixed", "fixed"))
    cheaper = "[[rule]]\nmeasure = 'SELECT avg(cost_usd) FROM turns'\nmax_increase = '15%'"
    calls = [
        ("list_turns", {}),
        ("show_turn", {}),
        ("audit", {}),
        ("schema", {}),
        ("query", {"sql": "SELECT steps, outcome FROM turns"}),
        ("compare", {"before": str(journal), "after": fixed}),
        ("check", {"rules": str(SUPPLIER_HEALTH / "gates")}),
        ("check", {"rules": cheaper, "source": fixed, "baseline": str(journal)}),
    ]
    tools, answers = ask(*calls)
    assert {tool.name for tool in tools} == {name for name, _ in calls}
    assert all(tool.description and tool.annotations.read_only_hint for tool in tools)
    assert not any(failed for failed, _ in answers), answers
    listed, tree, audit, schema, rows, compared, blocked, passed = (text for _, text in answers)
    assert "forced_attribution" in json.loads(listed)["findings"]
    assert "query_suppliers" in tree and "min_calls=20" in tree
    assert "model_calls: 8" in audit and "rule:low_volume_suppliers" in audit
    assert "attr_num(" in schema
    assert rows == '["steps","outcome"]\n[9,"completed"]\n(1 row)'
    assert ["steps", "9", "5", "-44.4%"] in [line.split() for line in compared.splitlines()]
    assert blocked.startswith("BLOCKED: 5 failed")
    assert passed.startswith("OK: 1 passed")


def test_files_are_refused_and_the_server_carries_on(tmp_path):
    private, out = tmp_path / "private.txt", tmp_path / "out.csv"
    private.write_text("swordfish")
    _, answers = ask(
        ("query", {"sql": f"SELECT * FROM read_text('{private}')"}),
        ("query", {"sql": f"COPY spans TO '{out}'"}),
        ("check", {"rules": f"[[rule]]\nexpect = \"EXISTS (FROM read_text('{private.name}'))\""}),
        ("audit", {"source": str(private)}),
        ("check", {"rules": str(private)}),
        ("audit", {"source": "-"}),
        ("show_turn", {"source": "no-such-id"}),
        ("list_turns", {}),
    )
    assert [failed for failed, _ in answers] == [True] * 7 + [False]
    assert all("refused" in text for _, text in answers[:3])
    assert "no turn has an id" in answers[6][1]
    assert "swordfish" not in str(answers)
    assert not out.exists()


def test_large_answers_are_cut_and_say_so_and_hold_no_content(tmp_path):
    with recording(tmp_path / "big", content="local"):
        for number in range(30):
            with agent_trace.interaction(f"turn-{number}", prompt="dear diary"):
                for step in range(300 if number == 29 else 1):
                    with agent_trace.tool(f"tool_{step}") as tool:
                        tool.fail("Boom")
    _, answers = ask(
        ("list_turns", {}),
        ("audit", {}),
        ("query", {"sql": "SELECT name FROM spans"}),
        ("query", {"sql": "FROM spans", "limit": 10**9}),
        ("query", {"sql": "SELECT repeat('x', 100000)"}),
        ("compare", {"before": "turn-0", "after": "turn-29"}),
        ("show_turn", {"source": "turn-29", "max_spans": 10**9}),
        ("query", {"sql": "FROM content"}),
        sources=[tmp_path / "big"],
    )
    texts = [text for _, text in answers]
    assert max(map(len, texts)) <= ANSWER_CHARACTERS
    assert ["[cut: " in text for text in texts] == [True] * 7 + [False]
    assert "diary" not in str(texts)


def test_show_turn_takes_a_whole_id_and_says_when_it_had_to_choose(journal):
    with recording(journal):
        for prompt_id in ("task-1", "task-10"):
            agent_trace.interaction(prompt_id).start().end()
    _, [(_, whole), (_, start)] = ask(*(("show_turn", {"source": s}) for s in ("task-1", "task")))
    assert "prompt task-1 " in whole and "several turns" not in whole
    assert "prompt task-10 " in start and "several turns" in start
