import json

import msgspec
import pytest

from agent_otel.runs import reading
from agent_otel.runs.report.build import report_of
from support.processes import SHARED, cli, needs_shared
from support.viewed import portable, record, span

DIVISIONS = ("by_task", "by_step", "by_tool", "by_model", "by_retry")


def data_of(run):
    data, plain = report_of(run).as_json()
    return msgspec.to_builtins(data, enc_hook=plain)


@pytest.fixture
def reported(tmp_path, journal):
    """Record turns of (prompt id, outcome, cost), then `more`, and return the report's data."""

    def report(turns=(), more=""):
        source = f"""
        for prompt_id, outcome, cost in {list(turns)!r}:
            with timed(agent_trace.interaction(prompt_id, task="fix")) as turn:
                think(cost)
                if outcome:
                    turn.outcome(outcome)
        {more}
        """
        record(tmp_path, source)
        return data_of(reading.read(journals=[journal], detail=False))

    return report


def costs(parts):
    return {part["name"]: part["cost_usd"] for part in parts}


def test_completion_is_out_of_the_turns_that_have_an_outcome(reported):
    outcomes = ["completed", "completed", "needs_review", "failed", "suspended", None]

    report = reported((f"p{n}", outcome, 1) for n, outcome in enumerate(outcomes))

    assert report["completion_rate"] == {
        "key": "completed",
        "turns": ["p0", "p1"],
        "value": 0.5,
        "out_of": 4,
    }
    assert {count["name"]: count["turns"] for count in report["outcomes"]} == {
        "completed": ["p0", "p1"],
        "needs_review": ["p2"],
        "failed": ["p3"],
        "suspended": ["p4"],
        "ended": ["p5"],
    }


def test_a_harness_that_states_no_outcomes_has_no_completion_rate(reported):
    report = reported([("a", None, 1), ("b", None, 1), ("c", "failed", 1)])

    assert report["completion_rate"]["value"] is None


def test_a_review_empties_the_queue_and_stands_beside_the_outcome(reported):
    turns = [("a", "needs_review", 1), ("b", "needs_review", 1), ("c", "completed", 1)]
    reviews = 'agent_trace.review("a", "completed"); agent_trace.review("c", "needs_review")'

    report = reported(turns, reviews)

    assert report["review_queue"]["turns"] == ["b", "c"]
    assert report["completion_rate_as_reported"]["turns"] == ["c"]
    assert report["completion_rate"]["turns"] == ["a"]
    assert [(f["name"], f["turns"]) for f in report["findings"]] == [
        ("outcome_differs", ["a", "c"])
    ]


def test_cost_per_completed_task_pays_for_failures_and_leaves_out_unknown_costs(reported):
    partly_priced = """
        with timed(agent_trace.interaction("partly")) as turn:
            think(100), think(None), turn.outcome("completed")
    """
    turns = [("a", "completed", 1), ("b", "failed", 2), ("unpriced", "completed", None)]

    report = reported(turns, partly_priced)

    assert report["cost_per_completed_task"]["value"] == 3
    assert report["cost_per_completed_task"]["turns"] == ["a", "b"]
    assert report["cost_unknown"]["turns"] == ["unpriced", "partly"]
    assert report["usage"]["cost_usd"] == 103


def test_with_no_reported_cost_every_cost_is_null(reported):
    report = reported([("a", "completed", None)])

    assert report["usage"]["cost_usd"] is None
    assert report["cost_per_completed_task"]["value"] is None
    assert report["costliest"]["turns"] == []
    assert {part["cost_usd"] for by in DIVISIONS for part in report[by]} == {None}


def test_cost_is_divided_by_step_tool_model_and_retry(reported):
    report = reported(
        more="""
        with timed(agent_trace.interaction("p")):
            think(1, "big")
            with timed(agent_trace.step("work")):
                with timed(agent_trace.tool("read"), 1):
                    pass
                with timed(agent_trace.tool("bash"), 2) as failed:
                    with timed(agent_trace.permission_wait(), 40):
                        failed.fail("boom")
                think(2, "big")
                with timed(agent_trace.tool("bash", retry_of=failed), 2):
                    pass
                think(4, "big")
                with timed(agent_trace.tool("delegate")), timed(agent_trace.subagent("helper")):
                    with timed(agent_trace.step("inner")):
                        think(8, "small")
                        with timed(agent_trace.tool("read"), 1):
                            pass
                        think(16, "small")
            think(32, "big")
        """
    )

    assert costs(report["by_model"]) == {"big": 39, "small": 24}
    assert costs(report["by_step"]) == {"(none)": 33, "inner": 24, "work": 6}
    assert costs(report["by_tool"]) == {"delegate": 40, "read": 17, "bash": 5, "(none)": 1}
    assert costs(report["by_retry"]) == {"first attempts": 59, "retries": 4}
    tools = {tool["name"]: tool for tool in report["by_tool"]}
    assert tools["delegate"]["inside_usd"] == 24
    assert [tools["bash"][key] for key in ("count", "failed", "p95_ms")] == [2, 1, 2000]


def test_percentiles_and_the_costliest_lead_to_their_turns(reported):
    report = reported(
        more="""
        for n in range(1, 201):
            with timed(agent_trace.interaction(f"p{n}")):
                think(n, seconds=n)
                if n > 180:
                    think(0, seconds=0)
        """
    )

    assert report["duration_ms"]["p50"]["value"] == 100_000
    assert report["duration_ms"]["p95"]["turns"] == [f"p{n}" for n in range(190, 201)]
    assert [report["steps"][name]["value"] for name in ("p50", "p95")] == [1, 2]
    assert report["costliest"]["turns"] == ["p200", "p199"]
    assert report["costliest"]["value"] == pytest.approx(399 / 20_100)


def test_the_terminal_report_leads_to_turns(reported):
    reported([("cheap", "failed", 1), ("dear", "failed", 5), ("fine", "completed", 2)])

    text = cli("report", env={"COLUMNS": "80"}).stdout
    listed = cli("report", "--turns", "outcome=failed", "--json").stdout

    assert "33%  1 of 3 turns with an outcome" in text
    assert next(line for line in text.splitlines() if line.startswith("failed")).endswith("dear")
    assert [turn["id"] for turn in json.loads(listed)] == ["cheap", "dear"]
    assert "outcome=failed" in cli("report", "--turns", "outcome=faled", expect=2).stderr


@needs_shared
def test_every_division_of_the_samples_adds_up_to_the_whole():
    report = data_of(reading.read([SHARED / "samples"], detail=False))

    assert report["turn_count"] > 15
    for by in DIVISIONS:
        for field in ("cost_usd", "input_tokens", "output_tokens"):
            total = sum(part[field] or 0 for part in report[by])
            # Tools that share a call get whole tokens each.
            assert total == pytest.approx(report["usage"][field], rel=1e-3), (by, field)


def test_an_estimate_stands_beside_the_reported_cost_and_agrees_with_audits(tmp_path):
    pytest.importorskip("genai_prices")
    source = """
    with timed(agent_trace.interaction()):
        think(None, "claude-sonnet-4-5")
        think(None, "our-own")
    """
    record(tmp_path, source)

    report, audit = (
        json.loads(cli(command, "--json", "--estimate-cost").stdout)
        for command in ("report", "audit")
    )
    assert report["estimated_cost_usd"] == audit["estimated_cost_usd"] == pytest.approx(0.00045)
    assert (report["usage"]["cost_usd"], report["unpriced_models"]) == (None, ["our-own"])
    assert "no price for our-own" in cli("report", "--estimate-cost").stdout
    assert "no price for our-own" in cli("report").stdout


def test_report_and_audit_print_the_same_sum_of_many_costs(tmp_path):
    calls = [span(f"m{at}", "root", "model", cost_usd=0.1) for at in range(5000)]
    file = portable(tmp_path, [span("root", kind="agent"), *calls])

    report, audit = (json.loads(cli(name, file, "--json").stdout) for name in ("report", "audit"))
    assert report["usage"]["cost_usd"] == report["by_model"][0]["cost_usd"] == 500
    assert audit["cost_usd"] == 500
