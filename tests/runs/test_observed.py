"""Zero or not seen, in the facts, the views and the gates."""

import json

import pytest

from agent_otel import agent_trace
from support import wire
from support.querying import invoke, needs_duckdb, recording, statuses
from support.spans import audited

COUNTS = ("model_calls", "tool_calls", "failed_tool_calls", "denied_tool_calls", "steps")


def turn(journal, *, asked=None, tools=0, task=None):
    """With a model call that asks for so many tools, if any number is given."""
    with recording(journal), agent_trace.interaction(task=task):
        if asked is not None:
            with agent_trace.model() as call:
                call.record(wire.chat(wire.Answer(tools=[("find", {})] * asked)))
        for _ in range(tools):
            with agent_trace.tool("find"):
                pass


@pytest.mark.parametrize(
    ("calls", "counts", "said"),
    [
        ({}, [None] * 5, "model calls not observed · tool calls not observed"),
        ({"tools": 2}, [None, 2, 0, 0, 2], "model calls not observed · 2 tool calls"),
        ({"asked": 0}, [1, 0, 0, 0, 1], "1 model call · 0 tool calls"),
        ({"asked": 2, "tools": 2}, [1, 2, 0, 0, 3], "1 model call · 2 tool calls"),
        ({"asked": 2}, [1, None, None, None, 1], "1 model call · tool calls not observed"),
        (
            {"asked": 2, "tools": 1},
            [1, 1, None, None, 2],
            "at least 1 tool call, the rest not observed",
        ),
    ],
)
def test_a_count_is_zero_only_if_such_a_call_would_have_been_seen(
    journal, tmp_path, calls, counts, said
):
    turn(journal, **calls)
    invoke("show", "--html", tmp_path / "turn.html")
    invoke("audit", "--portable", tmp_path / "copy.jsonl")

    for facts in map(audited, (journal, tmp_path / "copy.jsonl")):
        assert [facts[count] for count in COUNTS] == counts
    assert said in invoke("show").stdout
    for view in (
        invoke("show").stdout,
        invoke("audit").stdout,
        (tmp_path / "turn.html").read_text("utf-8"),
    ):
        assert ("not observed" in view) is ("agent_otel.instrument()" in view) is (None in counts)


def test_a_sum_adds_what_is_known_and_says_for_how_many_turns_it_is_not(journal):
    turn(journal, asked=1, tools=1)
    turn(journal)

    facts = audited(journal)
    assert [facts[count] for count in COUNTS] == [1, 1, 0, 0, 2]
    assert facts["turns_not_observed"] == dict.fromkeys(COUNTS, 1)
    assert "at least 1; not observed in full in 1 of 2 turns" in invoke("audit").stdout
    assert [row["steps"] for row in json.loads(invoke("list", "--json").stdout)] == [None, 2]
    assert "calls not observed in 1" in invoke("report").stdout


RULES = {
    "each": 'table = "turns"\nexpect = "failed_tool_calls = 0"',
    "each, as a bound": 'table = "turns"\nexpect = "tool_calls <= 5"',
    "each, with a default": 'table = "turns"\nexpect = "coalesce(denied_tool_calls, 0) = 0"',
    "selected by it": 'table = "turns"\nwhere = "failed_tool_calls = 0"\nexpect = "NOT failed"',
    "summed": 'measure = "SELECT sum(failed_tool_calls) FROM turns;"\nmax = 0',
    "ranked": 'measure = "WITH t AS (FROM turns) SELECT median(steps) FROM t"\nmax = 9',
    "spans": "measure = \"SELECT count_if(kind = 'tool') FROM spans\"\nmax = 9",
}
UNAFFECTED = {
    "another count": 'measure = "SELECT sum(model_calls) FROM turns"\nmax = 9',
    "other turns": 'table = "turns"\nwhere = "task = \'seen\'"\nexpect = "tool_calls = 1"',
    "their sum": "measure = \"SELECT sum(tool_calls) FROM turns WHERE task = 'seen'\"\nmax = 1",
}


@needs_duckdb
@pytest.mark.parametrize("allow_empty", [False, True])
def test_a_rule_fails_if_a_count_that_it_reads_was_not_observed_in_one_turn(
    journal, tmp_path, allow_empty
):
    turn(journal, asked=1, tools=1, task="seen")
    turn(journal, asked=2, tools=1, task="partly")
    rules = tmp_path / "rules.toml"
    allowance = f"allow_empty = {json.dumps(allow_empty)}"
    rules.write_text(
        "".join(
            f'[[rule]]\nname = "{name}"\n{allowance}\n{body}\n'
            for name, body in (RULES | UNAFFECTED).items()
        )
    )

    assert statuses(rules, expect=int(not allow_empty)) == {
        **dict.fromkeys(RULES, "passed" if allow_empty else "failed"),
        **dict.fromkeys(UNAFFECTED, "passed"),
    }
