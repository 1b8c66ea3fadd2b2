import json
import re
import subprocess
import sys

import pytest
from wcwidth import wcswidth as cell_len

from agent_otel.runs import reading
from agent_otel.views.turn import turn_lines
from support.processes import ROOT, SHARED, cli, needs_shared, run, script
from support.viewed import HOSTILE, MARKUP, portable, record, record_hostile, wide_turn

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
SAMPLES = sorted(path for path in SHARED.glob("samples/*/*.json*") if path.stem != "expected")


@pytest.fixture(autouse=True)
def _plain_terminal(monkeypatch):
    for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)


def line_with(text, words):
    return next(line for line in text.splitlines() if words in line)


def test_show_has_the_coding_agents_story_in_80_columns():
    run([sys.executable, ROOT / "examples" / "coding_agent"], stdin=subprocess.DEVNULL)

    shown = cli("show").stdout

    for words in ("exit 127", "exit 1\n", "retry 1", "allowed by rule", "waiting for permission"):
        assert words in shown
    assert "░" in line_with(shown, "allowed by reviewer")
    assert line_with(shown, "interaction investigator").startswith("│   └ ")
    assert max(map(cell_len, shown.splitlines())) <= 80


def test_show_makes_the_supplier_cases_causes_and_loop_plain():
    run([sys.executable, ROOT / "examples" / "supplier_health", "faulty"])

    tree, findings = cli("show").stdout.split("Findings")

    assert "min_calls=20, include_error_only=false" in tree
    assert "coverage risk: covered 12 of 14 (min_calls=20)" in tree
    assert "required but dropped: rule:low_volume_suppliers (token_budget)" in tree
    assert "auth put down to client, confidence 0.62 · action exclude" in tree
    assert "repeat 4, no new evidence" in tree
    assert "5 times with no new evidence" in findings


def test_totals_add_in_what_child_processes_used(tmp_path):
    child = """
    with agent_trace.interaction(agent="child"), agent_trace.model("m") as call:
        call.usage(5000, 70, cost_usd=2)
    """
    record(
        tmp_path,
        f"""
        import subprocess
        with agent_trace.interaction():
            think(1)
            with agent_trace.subagent("helper"), agent_trace.execution():
                subprocess.run({script(tmp_path, child, "child.py")!r})
        """,
    )

    shown = cli("show", env={"COLUMNS": "160"}).stdout

    assert "Tokens  5,100 in · 80 out · $3.00\n" in shown
    assert line_with(shown, "invoke_agent helper").endswith("5,000 in, 70 out · $2.00")


def test_a_cost_that_only_some_calls_report_is_not_given_as_the_whole(tmp_path):
    record(tmp_path, "with timed(agent_trace.interaction()):\n think(2); think(None)")

    assert "$2.00, and more not reported" in cli("show").stdout
    assert ">$2.00" in cli("list").stdout


def test_only_the_harnesss_own_annotations_are_notes(tmp_path):
    record(
        tmp_path,
        """
        import agent_otel
        from opentelemetry import trace
        agent_otel.configure()
        with agent_trace.interaction(), agent_trace.step("sort", attributes={"rows": 7}):
            trace.get_tracer("library").start_span("inner", attributes={"cursor": 3}).end()
        """,
    )

    shown = cli("show").stdout

    assert "rows=7" in shown
    assert "inner" in shown
    assert "cursor" not in shown


def test_denials_and_blocks_are_shown_as_results(tmp_path):
    record(
        tmp_path,
        """
        with timed(agent_trace.interaction()):
            with timed(agent_trace.hook("guard")) as hook:
                hook.block(reason="forbidden")
            with timed(agent_trace.tool("rm")), timed(agent_trace.permission_wait(), 40) as wait:
                wait.deny(by="user", risk="high")
        """,
    )

    shown = cli("show", env={"COLUMNS": "120"}).stdout

    assert line_with(shown, "hook guard").endswith("blocked (forbidden)")
    assert re.search(r"40\.0 s ░+ denied by user · high risk", line_with(shown, "permission_wait"))
    assert "1 denied" in shown
    assert "error" not in shown


def test_open_spans_are_running_while_the_harness_lives_and_unfinished_once_it_is_killed(tmp_path):
    source = """
    import time
    an_hour_ago = time.time_ns() - 3600 * 10**9
    turn = agent_trace.interaction("p1").start(at=an_hour_ago)
    tool = agent_trace.tool("bash", parent=turn).start(at=an_hour_ago)
    print(flush=True)
    input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(tmp_path, source), **pipes) as harness:
        try:
            harness.stdout.readline()
            alive = cli("show").stdout, cli("list").stdout
        finally:
            harness.kill()
    dead = cli("show").stdout, cli("list").stdout

    for (shown, listed), state in ((alive, "running"), (dead, "unfinished")):
        assert re.search(rf">.*▒ +{state}$", line_with(shown, "execute_tool bash"))
        assert state in line_with(listed, "p1")
    assert re.search(r">1h 0\dm", line_with(alive[0], "execute_tool bash"))


def test_list_is_newest_first_and_each_id_selects_its_turn(tmp_path):
    ids = ["prompt-1", "prompt-10", "a" * 31 + "1", "a" * 12 + "b" * 20, "again", "again"]
    record(
        tmp_path,
        f"""
        for number, prompt_id in enumerate({ids!r}):
            with timed(agent_trace.interaction(prompt_id, agent=f"agent{{number}}"), 1):
                pass
        """,
    )

    rows = cli("list").stdout.splitlines()[1:]

    assert len(rows) == len(ids)
    for number, row in enumerate(reversed(rows)):
        done = cli("show", row.split()[0])
        assert (done.stdout.split()[1], done.stderr) == (f"agent{number}", "")
    assert "the last of 2 turns" in cli("show", "prompt").stderr
    latest = cli("list", "-n", "2", "--json")
    assert [turn["agent"] for turn in json.loads(latest.stdout)] == ["agent5", "agent4"]
    assert "more turns" in latest.stderr


def test_an_empty_journal_says_how_to_get_a_first_trace(tmp_path, journal):
    for command in ("list", "show", "report"):
        assert "agent_trace.interaction()" in cli(command).stdout
    assert json.loads(cli("list", "--json").stdout) == []
    assert json.loads(cli("report", "--json").stdout)["completion_rate"]["value"] is None
    assert "no turn" in cli("show", "--html", tmp_path / "a.html", expect=2).stderr
    assert "no turn has an id" in cli("show", "beef", expect=2).stderr
    assert not journal.exists()


def test_content_is_shown_only_on_request(tmp_path):
    source = 'with agent_trace.interaction(prompt="my private words"): pass'
    record(tmp_path, source, env={"AGENT_OTEL_CONTENT": "export"})
    env = {"AGENT_OTEL_CONTENT": "export"}

    for arguments in (["show"], ["show", "--json"], ["list", "--json"], ["report", "--json"]):
        assert "private" not in cli(*arguments, env=env).stdout
    assert "my private words" in cli("show", "--content").stdout
    assert "my private words" in cli("show", "--content", "--json").stdout


@pytest.mark.parametrize(
    ("captured", "switch", "options", "included"),
    [
        ("export", "export", [], True),
        ("export", "off", [], False),
        ("local", "local", [], False),
        ("local", "export", [], False),
        ("local", "local", ["--content"], True),
    ],
)
def test_a_page_holds_local_content_only_on_request(tmp_path, captured, switch, options, included):
    source = 'with agent_trace.interaction(prompt="my private words"): pass'
    record(tmp_path, source, env={"AGENT_OTEL_CONTENT": captured})
    env = {"AGENT_OTEL_CONTENT": switch}

    page = cli("show", "--html", "-", *options, env=env).stdout

    assert ("my private words" in page) == ("This page holds captured" in page) == included
    assert "my private words" not in cli("report", "--html", "-", env=env).stdout


@needs_shared
@pytest.mark.parametrize(
    ("switch", "options", "included"),
    [
        ("off", [], False),
        ("off", ["--content"], False),
        ("local", [], False),
        ("local", ["--content"], True),
        ("export", [], True),
    ],
)
def test_a_foreign_files_content_follows_the_switch_into_a_page(switch, options, included):
    sample = SHARED / "samples" / "public" / "codex-exit-42.jsonl"

    page = cli("show", sample, "--html", "-", *options, env={"AGENT_OTEL_CONTENT": switch}).stdout

    assert ("-lc" in page) == included


def test_hostile_text_stays_text_in_the_terminal_and_in_json(tmp_path):
    record_hostile(tmp_path, env={"AGENT_OTEL_CONTENT": "local"})
    views = [
        ["list"],
        ["show", "--content"],
        ["show", "first"],
        ["report"],
        ["report", "--turns=all"],
    ]

    for view in views:
        text = cli(*view, env={"COLUMNS": "400"}).stdout
        assert MARKUP in text
        assert not CONTROLS.search(text)
        assert max(map(cell_len, cli(*view).stdout.splitlines())) <= 80
        as_json = cli(*view, "--json").stdout
        assert not CONTROLS.search(as_json)
        assert json.dumps(HOSTILE)[1:-1] in json.dumps(json.loads(as_json))


def test_colour_is_for_terminals_and_ascii_for_those_that_need_it(tmp_path):
    file = portable(tmp_path, wide_turn(2, failing={1}))
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}

    assert "\x1b[31mtool s1" in cli("show", file, env=terminal).stdout
    assert "\x1b" not in cli("show", file, env={**terminal, "NO_COLOR": "1"}).stdout
    assert "+ tool s1 1 ms ########" in cli("show", file, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_show_folds_a_long_turn_unless_asked_for_all_of_it(tmp_path):
    file = portable(tmp_path, wide_turn(400))

    assert "spans are folded. --full shows them all." in cli("show", file).stdout
    assert cli("show", file, "--full").stdout.count(" tool s") == 400
    assert len(json.loads(cli("show", file, "--json").stdout)["spans"]) == 401


def test_a_page_never_replaces_a_run_and_a_bad_path_is_named(tmp_path):
    file = portable(tmp_path, wide_turn(1))
    before = file.read_bytes()

    assert "holds something else" in cli("show", file, "--html", file, expect=2).stderr
    assert file.read_bytes() == before
    assert "nowhere" in cli("report", file, "--html", tmp_path / "nowhere/a.html", expect=2).stderr


def test_list_and_show_load_no_template_engine_or_sdk(tmp_path):
    file = portable(tmp_path, wide_turn(1))

    for command in ("list", "show"):
        loaded = cli(command, file, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert "agent_otel.views.lines" in loaded
        assert not re.search(r"jinja2|opentelemetry\.sdk|google\.protobuf|duckdb", loaded)


@needs_shared
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_every_sample_fits_in_80_columns(sample):

    turns = reading.read([sample]).turns

    assert turns
    assert max(cell_len(line) for turn in turns for line in turn_lines(turn, limit=150)) <= 80


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stdout_is_one_line_and_exit_2(tmp_path):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "agent_otel", "list", portable(tmp_path, wide_turn(1))]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
