"""Every command means the same turns by the same words."""

import json

import pytest

from agent_otel import agent_trace
from support.processes import cli, script
from support.querying import invoke, recording, rows

CODEX_TURN = '{"type":"turn.started"}\n{"type":"turn.completed","usage":{"input_tokens":7}}\n'


def record(journal, *prompt_ids):
    with recording(journal):
        for prompt_id in prompt_ids:
            with agent_trace.interaction(prompt_id) as turn:
                turn.outcome("completed")


def printed(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


@pytest.mark.parametrize("wanted", ["task-1", 'say "hi"', "back\\slash", "Ünï"])
def test_a_whole_id_selects_its_turn_and_not_those_that_it_begins(journal, wanted):
    # Enough of the others that the newest records do not reach back to it.
    record(journal, wanted, *(f"{wanted}{number}" for number in range(300)))

    assert [turn["id"] for turn in printed("list", "-n", 1, wanted)] == [wanted]
    assert [turn["id"] for turn in printed("report", wanted)["turns"]] == [wanted]
    assert printed("show", wanted)["turn"]["id"] == printed("case", wanted)["id"] == wanted
    assert rows("SELECT turn_id FROM turns", wanted) == [(wanted,)]
    assert printed("audit", wanted[:-1])["turns"] == 301


@pytest.mark.parametrize("command", [["list"], ["audit", "--last", 1], ["report"]])
def test_a_misspelt_id_is_an_error_even_beside_a_right_one(journal, command):
    record(journal, "first", "second")

    invoke(*command, "first", "second")
    assert "frist" in invoke(*command, "frist", "second", expect=2).stderr


def test_a_review_is_not_of_a_later_turn_with_the_same_id(journal):
    record(journal, "again")
    cli("review", "again", "failed")
    record(journal, "again")

    assert [turn["reviewed_outcome"] for turn in printed("list")] == [None, "failed"]


def test_a_file_that_is_named_twice_counts_once(tmp_path, monkeypatch):
    (tmp_path / "run.jsonl").write_text(CODEX_TURN)
    monkeypatch.chdir(tmp_path)

    assert printed("audit", "run.jsonl", tmp_path / "run.jsonl")["usage"]["input_tokens"] == 7


def test_the_turns_of_one_run_have_its_task_and_failure_and_ids_of_their_own(tmp_path):
    client = script(tmp_path, f"print({CODEX_TURN * 2!r}); raise SystemExit(3)")
    cli("run", "--task", "fix", "--", *client, expect=3)

    listed = [row.split()[0] for row in invoke("list").stdout.splitlines()[1:]]
    assert len({printed("show", word)["turn"]["span_id"] for word in listed}) == 2
    assert [(task["name"], task["count"]) for task in printed("report")["by_task"]] == [("fix", 2)]
    assert "the command around it failed" in invoke("show").stdout
