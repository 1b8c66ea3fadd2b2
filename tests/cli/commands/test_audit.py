"""`agent-otel audit`, as a process."""

import json
import subprocess
import sys

import pytest

from agent_otel import conventions as n
from agent_otel.views import text
from support.processes import cli, posix_only
from support.spans import ours, tokens, write_journal

HOSTILE = "</script><img src=x>\x1b]0;title\x07\x1b[2J\x9b31m\u202e[bold]é"
DESIGN_KEYS = {
    *("traces", "spans", "kinds", "error_spans", "tool_calls", "failed_tool_calls"),
    *("denied_tool_calls", "exit_codes", "retries", "handoffs", "messages", "unfinished"),
    *("failed", "synthetic", "usage", "cost_usd", "estimated_cost_usd", "duration_ms", "findings"),
}


def record(tool="bash", model="claude-sonnet-4-5", turns=1):
    for number in range(turns):
        ids = {"trace": f"{number + 1:032x}", "prompt": f"p{number}"}
        usage = {n.REQUEST_MODEL: model, **tokens(1000, 100)}
        yield ours("root", None, "interaction", 0, 5, {n.OUTCOME: "completed"}, **ids)
        yield ours("model", "root", "model", 0, 2, usage, **ids)
        yield ours(
            "tool", "root", "tool", 2, 3, {n.TOOL_NAME: tool, n.EXIT_CODE: 127}, error=True, **ids
        )


def test_the_account_for_people(journal):
    write_journal(journal, record(model="our-own"))

    lines = cli("audit", env={"COLUMNS": "120"}).stdout.splitlines()
    # That line needs the `prices` extra.
    assert [line for line in lines if line != "Cost          no price for our-own"] == [
        "1 turn, 3 spans from journal",
        "",
        "Result        completed",
        "Time          5.0 s (model 2.0 s, tools 1.0 s, other 2.0 s)",
        "Tokens        1,000 in, 100 out",
        "Spans         interaction 1, model 1, tool 1",
        "Model calls   1",
        "Tool calls    1 (1 failed)",
        "Tools         bash 1 (1 failed)",
        "Exit codes    127",
        "Errors        command_not_found 1",
        "Not observed  cost, cache read tokens, cache write tokens, reasoning tokens, messages,"
        " permission wait time, edited",
        "              lines",
        "",
        "1 finding",
        "",
        "  failures_in_successful_turn",
        "    the turn ended without an error after 1 failure: bash (exit 127)",
        "    turn p0, spans tool",
    ]


def test_an_empty_journal_is_no_error():
    assert cli("audit").stdout == "No runs are recorded here yet.\n"
    found = json.loads(cli("audit", "--json").stdout)
    assert found.keys() >= DESIGN_KEYS
    assert (found["spans"], found["duration_ms"], found["estimated_cost_usd"]) == (0, None, None)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_hostile_name_stays_text(journal, encoding):
    write_journal(journal, record(HOSTILE))
    env = {"PYTHONIOENCODING": encoding, "COLUMNS": "300"}

    shown, printed = (cli("audit", *flags, env=env).stdout for flags in ([], ["--json"]))

    assert "</script><img src=x>\\x1b]0;title\\x07\\x1b[2J\\x9b31m\\u202e[bold]" in shown
    assert (shown + printed).replace("\n", "").isprintable()
    assert list(json.loads(printed)["tools"]) == [HOSTILE]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("missing.jsonl", "no such file"), ("p9", "no turn has an id"), ("-", "is empty")],
)
def test_unreadable_input_is_exit_2_and_one_line(source, cause):
    done = cli("audit", source, expect=2, input="")

    assert cause in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_an_id_and_last_select_turns(journal):
    write_journal(journal, record(turns=12))

    def turns(*arguments):
        return json.loads(cli("audit", "--json", *arguments).stdout)["turns"]

    assert (turns("p"), turns("p2", "p3"), turns("--last", "5")) == (12, 2, 5)


def test_a_cost_that_leaves_out_some_calls_says_so(journal, tmp_path):
    usage = {n.COST: 0.5, **tokens(10, 1)}
    write_journal(journal, [ours("model", None, "model", 0, 2, usage)])
    codex = tmp_path / "codex.jsonl"
    codex.write_text(
        '{"type":"turn.started"}\n{"type":"turn.completed","usage":{"input_tokens":7}}\n'
    )

    assert "cost_usd" not in json.loads(cli("audit", "--json").stdout)["not_observed"]
    assert "cost_usd" in json.loads(cli("audit", "--json", journal, codex).stdout)["not_observed"]
    assert "$0.5000 as reported, and more not reported" in cli("audit", journal, codex).stdout


def test_the_portable_copy_replaces_neither_its_source_nor_another_run(journal):
    file = write_journal(journal, record())
    before = file.read_bytes()

    cli("audit", file, "--portable", file, expect=2)
    cli("audit", "--portable", file, expect=2)
    for _ in range(2):
        cli("audit", "--portable", journal.parent / "copy.jsonl")

    assert file.read_bytes() == before


@posix_only
@pytest.mark.parametrize("flags", [[], ["--json"], ["--portable", "-"]])
def test_a_reader_that_stops_early_causes_no_traceback(journal, flags):
    write_journal(journal, record(turns=50))
    command = [sys.executable, "-m", "agent_otel", "audit", *flags]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as audit:
        audit.stdout.close()
        assert (audit.stderr.read(), audit.wait()) == (b"", 0)


def test_figures():
    milliseconds = (None, 0.25, 12.4, 999.6, 59_990, 3_725_000)
    assert [*map(text.duration, milliseconds)] == [
        "-",
        "0.25 ms",
        "12 ms",
        "1.0 s",
        "1m 00s",
        "1h 02m",
    ]
    assert [*map(text.money, (0, 0.00001, 0.016, 1234.5))] == [
        "$0.00",
        "<$0.0001",
        "$0.0160",
        "$1,234.50",
    ]
