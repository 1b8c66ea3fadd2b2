import json
import time

import pytest

from agent_otel import agent_trace
from agent_otel.runs.rules import file as rule_file
from support.processes import SHARED, needs_shared
from support.querying import SUPPLIER_HEALTH, invoke, recording, statuses, supplier_run

GATES = SUPPLIER_HEALTH / "gates"
SECOND = 10**9


def failed(rules, *arguments, expect=1):
    found = statuses(rules, *arguments, expect=expect)
    return [name for name, status in found.items() if status == "failed"]


def test_the_supplier_gate_tells_the_three_versions_apart(tmp_path):
    faulty, fixed, lucky = (supplier_run(tmp_path / v, v) for v in ("faulty", "fixed", "lucky"))
    wrong_query = [
        "the query includes low-volume suppliers",
        "no coverage risk without a downgrade",
    ]
    assert failed(GATES, faulty) == [
        *wrong_query,
        "every required rule is in the context",
        "an unclear failure is not blamed on the client",
        "no decision is repeated without new evidence",
    ]
    assert failed(GATES, fixed, expect=0) == []
    assert failed(GATES, lucky) == wrong_query
    assert "'min_calls') = 20" in invoke("check", GATES, lucky, expect=1).stdout

    assert failed(rule_file.STARTER, fixed, "--baseline", faulty, expect=0) == []
    assert len(failed(rule_file.STARTER, faulty, "--baseline", fixed)) == 5

    case = tmp_path / "cases" / "supplier.toml"
    invoke("case", faulty, "-o", case)
    assert len(failed(case, faulty)) == 5
    assert failed(case, fixed, expect=0) == []
    assert failed(case.parent, lucky)[0] == "query_suppliers is not called with min_calls=20"


def crashed(turn):
    turn.fail("Boom")


def gave_up(turn):
    turn.outcome("partial")


def reviewed_with_no_outcome(turn):
    agent_trace.review("p1", "failed")


def should_have_asked(turn):
    turn.outcome("completed")
    agent_trace.review("p1", "needs_review")


def hid_a_failure(turn):
    with agent_trace.tool("bash"), agent_trace.execution() as run:
        run.exited(1)


def retried(turn):
    first = agent_trace.tool("fetch").start()
    first.end()
    agent_trace.tool("fetch", retry_of=first).start().end()


def looped(turn):
    for _ in range(3):
        agent_trace.tool("ls", arguments={"path": "."}).start().end()


def waited(turn):
    agent_trace.permission_wait().start(at=time.time_ns() - 60 * SECOND).end()


def filtered(turn):
    with agent_trace.tool("it's", arguments={"q": "o'k"}, keep=["q"]) as tool:
        tool.coverage(5, 1, filters={"q": "o'k", "on": True, "tags": ["a", "é"], "share": 0.1})


@pytest.mark.parametrize(
    "fault",
    [
        crashed,
        gave_up,
        reviewed_with_no_outcome,
        should_have_asked,
        hid_a_failure,
        retried,
        looped,
        waited,
        filtered,
    ],
)
def test_every_drafted_rule_with_a_reason_fails_on_its_turn(journal, tmp_path, fault):
    with recording(journal), agent_trace.interaction("p1", task='say "it\'s"\n\\ 😀\x7f') as turn:
        fault(turn)
    case = tmp_path / "case.toml"
    assert "passes its own case" not in invoke("case", "p1", "-o", case).stderr
    has_reason = ["# Seen:" in block for block in case.read_text("utf-8").split("\n\n")[2:]]
    report = json.loads(invoke("check", case, "--json", expect=1).stdout)["rules"]
    assert [verdict["status"] != "passed" for verdict in report] == has_reason
    assert not any("no data" in verdict["message"] for verdict in report)


def test_a_case_is_scrubbed_and_holds_no_content(journal):
    about = {"task": "mail ann@example.com", "success_criteria": ["no token=hunter2hunter2", "b"]}
    with recording(journal, content="local"):
        turn = agent_trace.interaction("p1", prompt="dear diary", risk="high", **about)
        with turn, agent_trace.tool("find") as tool:
            tool.coverage(5, 1, filters={"owner": "bob@example.com"})
        agent_trace.review("p1", "needs_review", reason="dear diary")
    text = invoke("case", "p1").stdout
    assert [word for word in ("example.com", "hunter2", "diary") if word in text] == []
    case = rule_file.parse(text, "case").case
    assert (case.id, case.risk, case.expected_outcome) == ("p1", "high", "needs_review")
    assert (case.task.split()[0], case.criteria[1]) == ("mail", "b")


def test_a_good_turn_is_said_to_pass_its_own_case(journal):
    with recording(journal), agent_trace.interaction("p1") as turn:
        turn.outcome("completed")
    assert "passes its own case" in invoke("case", "p1").stderr
    drafted = invoke("case", "p1", "--expect", "refused", "--json")
    assert (json.loads(drafted.stdout)["expected_outcome"], drafted.stderr) == ("refused", "")


def test_the_id_must_name_one_turn_and_no_file_is_overwritten(journal, tmp_path):
    with recording(journal):
        for prompt_id in ("p1", "p12"):
            agent_trace.interaction(prompt_id).start().end()
    assert "2 prompts match (p1, p12)" in invoke("case", "p", expect=2).stderr
    invoke("case", "p1", "-o", tmp_path / "case.toml")
    assert "exists" in invoke("case", "p12", "-o", tmp_path / "case.toml", expect=2).stderr


@needs_shared
def test_a_case_can_come_from_a_client_s_file(tmp_path):
    sample = SHARED / "samples" / "public" / "codex-exit-42.jsonl"
    invoke("case", sample, "-o", tmp_path / "case.toml")
    assert failed(tmp_path / "case.toml", sample) == ["nothing fails along the way"]


def test_a_turn_that_states_no_outcome_has_not_completed_until_it_ends(journal, tmp_path):
    case = tmp_path / "case.toml"
    with recording(journal), agent_trace.interaction("p1"):
        invoke("case", "p1", "-o", case)
        assert failed(case) == ["the outcome is completed"]
    assert failed(case, expect=0) == []
    with recording(journal), agent_trace.interaction("p2") as turn:
        turn.outcome("refused")
    assert failed(case, "p2") == ["the outcome is completed"]
