"""`--since`, `--until`, `report --by` and `agent_otel.read()`, with the index and without."""

import json
import os
import time
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agent_otel
from agent_otel import conventions as names
from agent_otel.notices import SourceError
from agent_otel.runs.index import parts, selection
from agent_otel.runs.report.figures import percentile
from agent_otel.runs.windows import window
from support.processes import ROOT, cli, posix_only
from support.querying import invoke, rows
from support.spans import BASE, ours, tokens, write_journal

FIRST = date.fromtimestamp(BASE // 10**9) + timedelta(days=1)
DAYS = [str(FIRST + timedelta(days=n)) for n in range(3)]


@pytest.fixture(params=["whole", "indexed"])
def three_days(request, journal, monkeypatch):
    """A turn at noon on each day. The tool of each waits a second."""
    if request.param == "indexed":
        monkeypatch.setattr(selection, "SMALL_BYTES", 0)
        monkeypatch.setattr(parts, "PART_BYTES", 1)
    for n, day in enumerate(DAYS):
        noon = datetime.fromisoformat(f"{day}T12:00").timestamp() - BASE // 10**9
        same = {"prompt": f"p{n}", "trace": f"{n + 1:032}"}
        about = {names.SESSION_ID: f"s{n // 2}", names.USER_ID: "u", names.TASK: "fix"}
        call = tokens(100, 10) | {names.REQUEST_MODEL: f"m{n % 2}", names.COST: 0.5}
        written = [
            ours(
                "a",
                None,
                "interaction",
                noon,
                noon + 9,
                about | {"vcs.ref.head.name": "main"},
                **same,
            ),
            ours("b", "a", "model", noon, noon + 1, call, **same),
            ours("c", "a", "tool", noon + 1, noon + 3, {names.TOOL_NAME: "bash"}, **same),
            ours("d", "c", "permission_wait", noon + 1, noon + 2, **same),
        ]
        file = write_journal(journal, written, f"w{n}", worktree="/src/shop")
        os.utime(file, ns=(written[0].end,) * 2)


def answer(*words):
    return json.loads(invoke(*words, "--json").stdout)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"since": DAYS[1]}, ["p1", "p2"]),
        ({"until": DAYS[1]}, ["p0", "p1"]),
        ({"since": DAYS[1], "until": DAYS[1]}, ["p1"]),
        ({"since": f"{DAYS[0]} 12:01", "until": f"{DAYS[2]}T11:59"}, ["p1"]),
        ({"since": "1s"}, []),
    ],
)
def test_every_command_selects_the_same_turns(three_days, options, expected):
    words = [f"--{name}={value}" for name, value in options.items()]

    for _ in range(2):
        assert [turn.id for turn in agent_otel.read(**options)] == expected
        assert [turn["id"] for turn in answer("list", *words)] == expected[::-1]
        assert [turn["id"] for turn in answer("report", *words)["turns"]] == expected
        assert answer("audit", *words)["turns"] == len(expected)
        assert rows("SELECT DISTINCT turn_id FROM spans ORDER BY 1", *words) == [*zip(expected)]
    assert answer("audit")["turns"] == 3


def test_show_gives_the_last_turn_until_a_time(three_days):
    assert answer("show", "--until", DAYS[1])["turn"]["id"] == "p1"


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("day", dict.fromkeys(DAYS, 1)),
        ("session", {"s0": 2, "s1": 1}),
        ("project", {"shop": 3}),
        ("branch", {"main": 3}),
        ("user", {"u": 3}),
        ("task", {"fix": 3}),
        ("model", {"m0": 2, "m1": 1}),
    ],
)
def test_report_by_has_a_row_for_each_key(three_days, by, expected):
    found = answer("report", "--by", by)

    assert [(row["key"], row["turns"]) for row in found] == list(expected.items())
    for row in found:
        each = [row[key] / row["turns"] for key in ("model_calls", "input_tokens", "cost_usd")]
        assert (each, row["cache_read_tokens"]) == ([1, 100, 0.5], None)
    assert next(iter(expected)) in invoke("report", "--by", by).stdout


def test_report_by_tool_has_its_waits_and_no_tokens_of_others(three_days):
    [row] = answer("report", "--by", "tool")

    keys = ("key", "turns", "tool_calls", "permission_wait_ms", "input_tokens")
    assert [row[key] for key in keys] == ["bash", 3, 3, 3000, None]


@posix_only
def test_a_day_is_local_and_the_index_follows_the_zone(three_days):
    answer("report", "--by", "day")
    days = [
        json.loads(cli("report", "--by", "day", "--json", env={"TZ": zone}).stdout)[0]["key"]
        for zone in ("AAA+12", "AAA-14")
    ]
    assert days[0] < days[1]


def test_read_gives_facts_spans_and_findings_and_reads_only_when_asked(tmp_path):
    file = tmp_path / "run.jsonl"
    file.touch()
    turns = agent_otel.read(file)
    file.write_bytes((ROOT / "tests/fixtures/formats/codex.jsonl").read_bytes())

    [turn] = turns

    assert (turn.outcome, turn.usage.input_tokens) == ("completed", 100)
    assert [span.kind for span in turn.spans] == ["interaction", "tool"]
    assert [finding.code for finding in turn.findings] == ["failures_in_successful_turn"]


def test_turns_with_no_time_are_left_out_with_a_notice():
    done = cli("audit", "--since", "7d", ROOT / "tests/fixtures/formats/codex.jsonl")
    assert "left out 1 turn with no time" in done.stderr


@pytest.mark.parametrize("spelling", ["2027-01-02", "2027/1/2", " 2027.01.02 ", "2027-01-02 00:00"])
def test_a_date_may_be_spelt_in_the_usual_ways(spelling):
    assert window(spelling, None) == window(date(2027, 1, 2), None)


@pytest.mark.parametrize("spelling", ["36H", "1.5d", "2160 m", timedelta(hours=36)])
def test_a_length_of_time_counts_back_from_now(spelling):
    assert window(spelling, None).since / 1e9 == pytest.approx(time.time() - 36 * 3600, abs=60)


@pytest.mark.parametrize("spelling", ["01/02/2027", "7", "", "2027-13-01", "soon"])
def test_an_unclear_time_is_refused(spelling):
    with pytest.raises(SourceError, match="such as 7d"):
        window(spelling, None)


@given(st.lists(st.lists(st.integers(0, 9)), min_size=1), st.sampled_from([50, 95]))
def test_a_percentile_of_sorted_runs_is_that_of_all_their_values(runs, percent):
    values = sorted(value for run in runs for value in run)
    expected = values[-(-len(values) * percent // 100) - 1] if values else None

    assert percentile([sorted(run) for run in runs], percent) == expected
