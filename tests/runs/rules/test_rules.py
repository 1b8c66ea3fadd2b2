import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from agent_otel import agent_trace
from agent_otel.runs.rules import file as rule_file
from support.processes import posix_only
from support.querying import invoke, needs_duckdb, recording, statuses

MS = 10**6
NOON = 1_767_268_800_000 * MS
BUDGET = '[[rule]]\nname = "budget"\nexpect = "duration_ms <= 2000"\nwhere = "kind = \'tool\'"\n'


@pytest.fixture
def rules(tmp_path):
    def write(text=None, **named):
        text = text or "".join(f'[[rule]]\nname = "{k}"\n{body}\n' for k, body in named.items())
        (tmp_path / "rules.toml").write_text(text, "utf-8")
        return tmp_path / "rules.toml"

    return write


def turns(folder, *outcomes, cost=1.0, steps=1):
    with recording(folder):
        for outcome in outcomes:
            with agent_trace.interaction() as turn:
                for _ in range(steps):
                    with agent_trace.model("m") as call:
                        call.usage(10, 1, cost_usd=cost and cost / steps)
                if outcome:
                    turn.outcome(outcome)
    return folder


def slow_tool(folder, name="build"):
    with recording(folder), agent_trace.interaction("p1"):
        agent_trace.tool("quick").start(at=NOON).end(at=NOON + 5 * MS)
        slow = agent_trace.tool(name).start(at=NOON)
        slow.end(at=NOON + 2400 * MS)
    return slow.span_id


def test_a_failure_names_the_rule_the_value_and_the_span(journal, rules):
    span_id = slow_tool(journal)
    assert invoke("check", rules(BUDGET), expect=1).stdout.splitlines() == [
        "FAIL  budget",
        "      duration_ms <= 2000 is false for 1 of 2 spans",
        f"        execute_tool build: duration_ms = 2400 (span {span_id}, turn p1)",
        "",
        "1 failed",
    ]


def test_a_warning_does_not_block(journal, rules):
    slow_tool(journal)
    assert statuses(rules(BUDGET + 'severity = "Warn"'), expect=0) == {"budget": "warned"}


NO_DATA = {
    "no row": "expect = 'true'\nwhere = \"kind = 'hook'\"",
    "null in a row": "expect = 'cost_usd < 5' # on the interaction",
    "null measure": "measure = 'SELECT max(exit_code) FROM spans'\nmax = 1",
    "no result": "measure = 'SELECT steps FROM turns WHERE false'\nmax = 1",
    "not a number": "measure = \"SELECT 'nan'::DOUBLE FROM turns\"\nmin = 1",
    "count of an empty table": "measure = 'SELECT count(*) FROM logs'\nmax = 0",
}


def test_missing_data_passes_only_if_allowed(journal, rules):
    turns(journal, "completed")
    assert statuses(rules(**NO_DATA), expect=1) == dict.fromkeys(NO_DATA, "failed")
    allowed = {name: body + "\nallow_empty = true" for name, body in NO_DATA.items()}
    assert statuses(rules(**allowed), expect=0) == dict.fromkeys(NO_DATA, "passed")


def test_no_findings_is_good_news_only_if_something_ran(journal, rules):
    path = rules(clean="measure = 'SELECT count(*) FROM findings'\nmax = 0")
    assert statuses(path, expect=1) == {"clean": "failed"}
    turns(journal, "completed")
    assert statuses(path, expect=0) == {"clean": "passed"}


def test_allow_empty_does_not_excuse_a_false_row(journal, rules):
    turns(journal, "completed", cost=9)
    assert statuses(rules(r="expect = 'cost_usd < 5 -- dollars'\nallow_empty = true"), expect=1)


def test_limits_at_their_edges(journal, tmp_path, rules):
    turns(journal, "completed", cost=1.15)
    baseline = turns(tmp_path / "before", "completed", cost=1.0)
    cost, saving = "SELECT avg(cost_usd) FROM turns", "SELECT -avg(cost_usd) FROM turns"
    growth = "SELECT avg(cost_usd) - 1 FROM turns"
    expected = {
        (cost, "max = 1.15"): "passed",
        (cost, "below = 1.15"): "failed",
        (cost, "min = 1.15"): "passed",
        (cost, "above = 1.15"): "failed",
        (cost, "min = 1\nmax = 1.1"): "failed",
        (cost, "max_increase = '15%'"): "passed",
        (cost, "max_increase = '14.9 %'"): "failed",
        (cost, "max_increase = 0.15"): "passed",
        (cost, "max_increase = 0.14"): "failed",
        (cost, "max_decrease = '0%'"): "passed",
        (saving, "max_decrease = '15%'"): "passed",
        (saving, "max_decrease = '14%'"): "failed",
        (growth, "max_increase = '1000%'"): "failed",
        ("SELECT sum(retries) FROM turns", "max_increase = '15%'"): "passed",
    }
    named = {f"r{at}": f"measure = '{sql}'\n{limit}" for at, (sql, limit) in enumerate(expected)}
    found = statuses(rules(**named), "--baseline", baseline, expect=1)
    assert dict(zip(expected, found.values(), strict=True)) == expected


def test_a_comparison_needs_a_baseline_with_data(journal, tmp_path, rules):
    turns(journal, "completed")
    body = "measure = 'SELECT avg(cost_usd) FROM turns'\nmax_increase = '15%'"
    path = rules(plain=body, lenient=body + "\nallow_empty = true", capped=body + "\nmax = 0.5")
    assert "--baseline" in invoke("check", path, expect=1).stderr
    assert set(statuses(path, expect=1).values()) == {"failed"}
    skipped = statuses(path, "--no-baseline", expect=1)
    assert skipped == {"plain": "skipped", "lenient": "skipped", "capped": "failed"}
    free = turns(tmp_path / "before", "completed", cost=None)
    found = statuses(path, "--baseline", free, expect=1)
    assert found == {"plain": "failed", "lenient": "passed", "capped": "failed"}
    assert "no such file" in invoke("check", path, "--baseline", "gone/", expect=2).stderr


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("expct = 'true'", "unknown key `expct`. Did you mean `expect`?"),
        ("expect = 'true'\n[[rules]]", "unknown key `rules`"),
        ("expect = 'duraton_ms < 1'", '"duraton_ms"'),
        ("expect = 'true'\nwhere = 'knd = 1'", '"knd"'),
        ("expect = 'true'\ntable = 'turn'", "unknown table `turn`"),
        ("expect = 'true'\nseverity = 'warning'", "unknown severity `warning`"),
        ("expect = 'true'\nallow_empty = 'no'", "`allow_empty`"),
        ("expect = 'true'\nmax = 3", "`max` does not go with `expect`"),
        ("expect = 'duration_ms'", "true or false, not DOUBLE"),
        ("expect = 'count(*) < 5'", "use `measure`"),
        ("expect: 'true'", "line 3"),
        ("severity = 'warn'", "either `expect` or `measure`"),
        ("measure = 'SELECT 1'", "needs a limit"),
        ("measure = 'SELECT 1'\nmax = nan", "`max` must be a number"),
        ("measure = 'SELECT 1'\nmax = '1%'", "`max` must be a number"),
        ("measure = 'SELECT 1'\nmax_increase = '15'", "`max_increase` must be"),
        ("measure = 'SELECT 1'\nmax = 1\nwhere = 'true'", "`where` does not go"),
        ("measure = 'FROM range(2)'\nmax = 1", "one column and one row"),
        ("measure = 'SELECT true'\nmax = 1", "a number, not BOOLEAN"),
        ("measure = 'SELECT avg(cost) FROM turns'\nmax_increase = 1", '"cost"'),
        ("measure = 'SELECT 1'\nmax = 1\nevidence = 'SELECT nme FROM spans'", '"nme"'),
        ("measure = \"SELECT count(*) FROM read_text('rules.toml')\"\nmax = 1", "refused"),
        ("expect = \"EXISTS (FROM glob('rules.toml'))\"", "refused"),
    ],
)
def test_a_mistake_is_exit_2_with_its_name(rules, body, named):
    said = invoke("check", rules(mine=body), expect=2).stderr
    assert named in said
    assert "rules.toml" in said


def test_a_file_with_no_rule_is_an_error(rules):
    assert "holds no rule" in invoke("check", rules("# nothing yet"), expect=2).stderr


def test_a_bom_and_crlf_change_nothing(tmp_path):
    saved = tmp_path / "saved.toml"
    text = rule_file.STARTER.read_text("utf-8")
    saved.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert rule_file.load(saved)[0].rules == rule_file.load(rule_file.STARTER)[0].rules


def test_reports_stay_valid_and_inert_with_any_name(journal, tmp_path, rules):
    slow_tool(journal, "]]><img src=x>`` [a](b) @all\x1b[2J\n# \uffff|")
    path = rules(BUDGET + '[[rule]]\nname = "<b>`ok`"\nexpect = "false"\nseverity = "warn"')
    junit, markdown = tmp_path / "out" / "junit.xml", tmp_path / "summary.md"
    done = invoke("check", path, "--junit", junit, "--markdown", markdown, expect=1, color=True)
    assert "\x1b" not in done.stdout

    [suite] = ElementTree.parse(junit).getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [test.get("name") for test in suite] == ["budget", "<b>`ok`"]
    assert "]]><img src=x>" in suite[0].find("failure").text
    assert suite[1].find("failure") is None

    page = MarkdownIt().enable("table").render(markdown.read_text("utf-8"))
    assert set(re.findall(r"<(\w+)", page)) == {"h3", "ul", "li", "strong", "code"}
    assert "@all" not in re.sub("<code>.*?</code>", "", page)


@posix_only
@needs_duckdb
def test_a_closed_pipe_does_not_turn_a_failure_into_a_pass(rules):
    command = [sys.executable, "-m", "agent_otel", "check", rules(BUDGET)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("outcomes", "options", "broken"),
    [
        (["completed"] * 99 + ["failed"], {"cost": 1.15, "steps": 6}, []),
        (["completed", "suspended"], {}, []),
        (["completed"] + ["needs_review"] * 9, {}, ["completion"]),
        (["completed"] * 98 + ["partial", None], {}, ["completion"]),
        ([None], {}, ["completion"]),
        (["completed"], {"steps": 7}, ["P95"]),
        (["completed"], {"cost": 1.16}, ["cost"]),
        (["completed"], {"cost": None}, ["cost"]),
    ],
)
def test_the_starter_compares_with_the_baseline(
    journal, tmp_path, rules, outcomes, options, broken
):
    baseline = turns(tmp_path / "before", "completed", steps=5)
    turns(journal, *outcomes, **options)
    found = statuses(rules(invoke("check", "--starter").stdout), "--baseline", baseline, expect=1)
    # These turns record neither context nor coverage, which is missing data.
    failed = [name.split()[0] for name, status in found.items() if status == "failed"]
    assert failed == ["no", "no", *broken]


@pytest.mark.parametrize(("others", "status"), [(99, "failed"), (100, "passed")])
def test_the_starter_wants_forced_attribution_under_one_percent(journal, others, status):
    turns(journal, *["completed"] * others)
    with recording(journal), agent_trace.interaction(), agent_trace.step("classify") as step:
        step.fail("401", attribution="client", confidence=0.6)
    report = json.loads(invoke("check", rule_file.STARTER, "--json", expect=1).stdout)
    verdict = report["rules"][2]
    assert verdict["status"] == status
    assert [row["span_ids"] for row in verdict["rows"]] == [[step.span_id]] * (status == "failed")


def test_the_starters_p95_is_the_reports(journal):
    for steps in (1, 2, 9):
        turns(journal, "completed", steps=steps)
    verdicts = json.loads(invoke("check", rule_file.STARTER, "--json", expect=1).stdout)["rules"]
    report = json.loads(invoke("report", "--json").stdout)
    assert verdicts[4]["value"] == report["steps"]["p95"]["value"] == 9


def test_a_call_that_never_ended_does_not_pass_for_one_that_went_well(journal, rules):
    file = rules(fine="where = \"kind = 'tool'\"\nexpect = \"status = 'ok'\"")
    with recording(journal), agent_trace.interaction():
        tool = agent_trace.tool("bash").start()
        assert statuses(file, expect=1) == {"fine": "failed"}
        tool.end()
    assert statuses(file, expect=0) == {"fine": "passed"}


@pytest.mark.parametrize("option", ["--junit", "--markdown"])
def test_a_report_replaces_an_earlier_one_but_no_run_or_rules(journal, tmp_path, rules, option):
    slow_tool(journal)
    file, run = rules(BUDGET), tmp_path / "run.jsonl"
    run.write_text('{"type":"turn.started"}\n')
    for _ in range(2):
        invoke("check", file, option, tmp_path / "new" / "gates.out", expect=1)
    for precious in (file, run):
        before = precious.read_bytes()
        assert "holds something else" in invoke("check", file, option, precious, expect=2).stderr
        assert precious.read_bytes() == before
