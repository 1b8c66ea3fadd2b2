import csv
import io
import json
import sys

import pytest

from agent_otel import agent_trace
from support.processes import SHARED, needs_shared, run, script
from support.querying import invoke, recording, rows

SECOND = 10**9
NOON = 1_767_268_800 * SECOND


@pytest.fixture
def one_turn(journal):
    with recording(journal), agent_trace.interaction("p1", session_id="s1", task="fix") as turn:
        with agent_trace.context_assembly() as context:
            context.drop("rule:a", reason="budget", required=True)
        with agent_trace.model("m", provider="x") as call:
            call.usage(input_tokens=100, output_tokens=7, cost_usd=0.25)
        with agent_trace.tool("search", arguments={"top": 3, "text": "private"}, keep=["top"]):
            agent_trace.current().annotate(**{"a/b~c.d": "odd"})
        turn.outcome("completed")


def test_spans_have_the_columns_of_the_design(one_turn):
    assert rows(
        "SELECT name, kind, status, prompt_id, session_id, tool_name, model, input_tokens,"
        " cache_read_tokens, parent_id IS NULL, duration_ms >= 0 FROM spans ORDER BY started_at"
    ) == [
        ("interaction", "interaction", "ok", "p1", "s1", None, None, None, None, True, True),
        ("context", "context", "ok", "p1", "s1", None, None, None, None, False, True),
        ("chat m", "model", "ok", "p1", "s1", None, "m", 100, None, False, True),
        ("execute_tool search", "tool", "ok", "p1", "s1", "search", None, None, None, False, True),
    ]


def test_turns_findings_and_events_join_to_spans(one_turn):
    assert rows(
        "SELECT outcome, steps, turns.cost_usd, code, spans.name, attr(events.attributes,"
        " 'agent_otel.ref') FROM (SELECT turn_id, outcome, steps, cost_usd FROM turns) AS turns"
        " JOIN findings USING (turn_id) JOIN (SELECT name, span_id FROM spans) AS spans"
        " ON list_contains(span_ids, spans.span_id) JOIN events ON events.span_id = spans.span_id"
    ) == [("completed", 2, 0.25, "required_context_missing", "context", "rule:a")]


def test_attributes_are_read_by_their_dotted_names(one_turn):
    assert rows(
        "SELECT attr(attributes, 'gen_ai.tool.name'), attr(attributes, 'a/b~c.d'),"
        " attr_num(arguments, 'top'), attr_num(attributes, 'gen_ai.tool.name'), arguments,"
        " attributes->>'gen_ai.tool.name' FROM spans WHERE kind = 'tool'"
    ) == [("search", "odd", 3, None, {"top": 3}, "search")]


def test_times_are_utc_whatever_the_local_zone(journal, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    with recording(journal):
        agent_trace.interaction().start(at=NOON).end(at=NOON + 2 * SECOND)
    sql = "SELECT started_at, started_at::TIMESTAMPTZ, duration_ms, ended_at < now() FROM turns;"
    assert rows(sql) == [("2026-01-01T12:00:00Z", "2026-01-01T12:00:00Z", 2000, True)]


def test_a_span_that_never_ended_has_no_duration(tmp_path):
    run(script(tmp_path, "import os\nwith agent_trace.interaction():\n    os._exit(0)"))
    assert rows("SELECT state, duration_ms FROM spans") == [("unfinished", None)]


def test_an_empty_journal_has_every_table_and_column(journal):
    described = rows("SELECT table_name, column_name FROM information_schema.columns")
    schema = json.loads(invoke("query", "--schema", "--json").stdout)
    assert {(row["table"], row["column"]) for row in schema} == set(described)
    assert rows("SELECT count(*) FROM spans") == [(0,)]
    assert not journal.exists()


def test_content_is_only_in_its_own_table(journal):
    with recording(journal, content="local"), agent_trace.interaction(prompt="dear diary"):
        pass
    assert rows("SELECT value FROM content WHERE key LIKE '%prompt%'") == [("dear diary",)]
    assert "diary" not in str(rows("FROM spans, turns"))


def test_an_id_selects_its_turn(one_turn, journal):
    with recording(journal), agent_trace.interaction("other"):
        pass
    assert rows("SELECT turn_id FROM turns", "oth") == [("other",)]


@needs_shared
@pytest.mark.parametrize(
    "sample",
    [
        "captured/claude-subagent.otlp.jsonl",
        "captured/codex-basic.jsonl",
        "public/otlp-openinference-smolagents.json",
        "public/portable-trace.example.jsonl",
    ],
)
def test_sums_agree_with_audit(sample):
    path = SHARED / "samples" / sample
    audit = json.loads(invoke("audit", path, "--json").stdout)
    tokens = audit["usage"]["input_tokens"]
    assert rows(
        "SELECT count(*), sum(input_tokens), (SELECT sum(tool_calls) FROM turns),"
        " (SELECT sum(input_tokens) FROM turns), (SELECT count(*) FROM findings) FROM spans",
        path,
    ) == [(audit["spans"], tokens, audit["tool_calls"], tokens, len(audit["findings"]))]


def test_a_leading_comment_is_not_an_option_but_a_misspelt_option_is():
    assert rows("-- how many?\nSELECT 1") == [(1,)]
    assert "No such option" in invoke("query", "SELECT 1", "--jsn", expect=2).stderr


def test_json_is_valid_for_any_type():
    sql = (
        "SELECT 1 AS a, 2 AS a, 'nan'::DOUBLE AS b, 1.5::DECIMAL AS c, INTERVAL 90 SECOND AS d,"
        " {'k': [DATE '2026-01-02']} AS e, MAP {1: 'x'} AS f -- a comment"
    )
    assert json.loads(invoke("query", sql, "--json").stdout) == [
        {"a": 1, "a_": 2, "b": None, "c": 1.5, "d": "PT90S"}
        | {"e": {"k": ["2026-01-02"]}, "f": {"1": "x"}}
    ]


def test_a_table_lines_up_and_cannot_move_the_cursor():
    sql = "FROM (VALUES ('日本', 5), (chr(27) || '[2J', 1200), (NULL, NULL)) AS t(name, ms)"
    assert invoke("query", sql).stdout.splitlines() == [
        "name       ms",
        "-------  ----",
        "日本        5",
        "\\x1b[2J  1200",
        "NULL     NULL",
        "(3 rows)",
    ]


def test_csv_stays_text_in_a_spreadsheet():
    sql = (
        """SELECT '=1+1' AS "@a", ' +x', '-2', -2, 'a,"b' || chr(10) || 'c', chr(9) || '=x', NULL"""
    )
    header, row = csv.reader(io.StringIO(invoke("query", sql, "--csv").stdout))
    assert header[0] == "'@a"
    assert row == ["'=1+1", "' +x", "'-2", "-2", 'a,"b\nc', "\\t=x", ""]


@pytest.mark.parametrize("command", [["query", "SELECT 1"], ["check", "rules.toml"], ["mcp"]])
def test_without_duckdb_the_install_command_is_given(command, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\nexpect = "true"')
    program = "import sys; sys.modules['duckdb'] = None; import agent_otel.cli.main as m; m.main()"
    done = run([sys.executable, "-c", program, *command], expect=2, cwd=tmp_path)
    assert "pip install 'duckdb>=1.2'" in done.stderr


def test_odd_values_in_a_journal_reach_sql_intact(journal):
    name = "a\0b\u2028\n'\\ 😀"
    with recording(journal), agent_trace.interaction(), agent_trace.step(name) as step:
        step.annotate(big=2**63 - 1, tiny=5e-324, words=["", name])
    assert rows(
        "SELECT label, attr(attributes, 'big')::BIGINT, attr_num(attributes, 'tiny'),"
        " attributes->'words' FROM spans WHERE kind = 'step'"
    ) == [(name, 2**63 - 1, 5e-324, ["", name])]
