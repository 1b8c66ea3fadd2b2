"""What release 0.1.0 documented, and what it wrote, still works."""

import json
import shutil
import sys

import pytest

from agent_otel.runs.observed import COUNTS
from support.delivery import assert_whole, unfinished
from support.processes import ROOT, cli, run
from support.querying import needs_duckdb

RELEASE = ROOT / "tests" / "fixtures" / "release-0.1.0"


def stored(name):
    return json.loads((RELEASE / name).read_text("utf-8"))


@pytest.fixture
def old_journal(journal):
    return shutil.copytree(RELEASE / "journal", journal)


@pytest.mark.parametrize("program", sorted(RELEASE.glob("programs/*")), ids=lambda file: file.stem)
def test_the_programs_in_its_docs_run_unchanged(tmp_path, program):
    shutil.copy(program, tmp_path / "example.py")
    run([sys.executable, "example.py"], env={"AGENT_OTEL_STRICT": "1"}, cwd=tmp_path)


def test_its_journal_gives_the_facts_that_it_gave_then(old_journal):
    found, then = json.loads(cli("audit", "--json").stdout), stored("audit.json")

    # One of its turns has no calls, which it took for none having been made.
    unobserved = found.pop("turns_not_observed")
    assert set(unobserved) == set(COUNTS)
    then["not_observed"] += unobserved
    assert found == {**then, "unpriced_models": [], "cut_short_calls": 1}


def test_its_journal_is_shipped_whole(old_journal, collector):
    cli("ship", "--local", env=collector.env())

    assert_whole(collector.spans, stored("audit.json")["spans"])
    assert unfinished(collector.spans) == ["execute_tool slow", "interaction"]


@needs_duckdb
def test_its_case_gives_the_verdicts_that_it_gave_then(old_journal):
    checked = cli("check", "case.toml", "--json", cwd=RELEASE, expect=1)
    assert json.loads(checked.stdout) == stored("verdicts.json")


@needs_duckdb
def test_its_starter_rules_can_still_be_judged(old_journal):
    checked = cli("check", RELEASE / "gates.toml", "--baseline", old_journal, "--json", expect=1)
    found = [rule["status"] for rule in json.loads(checked.stdout)["rules"]]
    assert found == ["failed", "failed", "passed", "passed", "failed", "passed"]
    assert "not observed in at least one turn: steps" in checked.stdout


def test_a_turn_that_it_suspended_resumes_as_the_same_turn(old_journal, tmp_path):
    program = f"""
from agent_otel import agent_trace
with agent_trace.interaction(resume={(RELEASE / "suspended.txt").read_text().strip()!r}) as turn:
    turn.outcome("completed")
"""
    run([sys.executable, "-c", program], env={"AGENT_OTEL_STRICT": "1"})
    (turn,) = json.loads(cli("list", "refund-1", "--json").stdout)

    assert (turn["outcome"], turn["task"], turn["spans"]) == ("completed", "refund", 3)
