"""Spans become turns, and turns facts, in any order."""

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_otel import conventions as n
from agent_otel.journal import records
from agent_otel.runs.facts import facts_of
from agent_otel.runs.findings import findings_of
from agent_otel.runs.formats.to_portable import portable_lines
from agent_otel.runs.reading import read
from agent_otel.runs.timing import TimeSplit
from support.spans import at, audited, ours, tokens, write_journal

BASH = {n.TOOL_NAME: "bash"}
ALLOW = {n.PERMISSION_DECISION: "allow"}
DENY = {n.PERMISSION_DECISION: "deny"}
COMPLETED = {n.OUTCOME: "completed"}
FULL_TURN = [
    ours(
        "root", None, "interaction", 0, 20,
        {**COMPLETED, n.TASK: "fix", n.RISK: "high", n.CONFIG_PREFIX + "effort": "low"},
    ),
    ours("m1", "root", "model", 0.5, 3, {**tokens(100, 10), n.COST: 0.1}),
    ours("hook", "root", "hook", 3, 4, {n.NAME: "pre", n.HOOK_BLOCKED: True}),
    ours("t1", "root", "tool", 4, 10, {**BASH, n.ERROR_TYPE: "exit_2"}, error=True),
    ours("w1", "t1", "permission_wait", 4, 7, {**ALLOW, n.PERMISSION_BY: "user"}),
    ours("e1", "t1", "execution", 7, 10, {n.EXIT_CODE: 2, n.ERROR_TYPE: "exit_2"}, error=True),
    ours("t2", "root", "tool", 10, 11, {**BASH, **DENY}),
    ours("w2", "t2", "permission_wait", 10, 11, {**DENY, n.PERMISSION_BY: "rule"}),
    ours("t3", "root", "tool", 11, 13, {n.TOOL_NAME: "edit", n.LINES_ADDED: 5, n.LINES_REMOVED: 1}),
    ours("skill", "root", "skill", 13, 14, {n.SKILL_NAME: "pdf", n.SKILL_STATUS: "loaded"}),
    ours("compact", "root", "compaction", 14, 15),
    ours("m2", "root", "model", 15, 19, {**tokens(200, 20), n.COST: 0.2}),
]  # fmt: skip


def turns(journal, written):
    write_journal(journal, written)
    return read([journal]).turns


def outline(turn):
    return ["  " * span.depth + span.span_id for span in turn.spans]


def codes(journal, written):
    [turn] = turns(journal, written)
    lean = [finding["code"] for finding in audited(journal)["findings"]]
    assert msgspec.to_builtins(findings_of(turn)) == audited(journal)["findings"]
    return dict(zip(lean, findings_of(turn), strict=True))


def test_the_facts_of_a_turn(journal):
    [turn] = turns(journal, FULL_TURN)

    facts = facts_of(turn)

    assert (facts.task, facts.risk, facts.config) == ("fix", "high", {"effort": "low"})
    assert (facts.outcome, facts.failed, facts.steps) == ("completed", False, 5)
    assert msgspec.structs.astuple(facts.usage) == (300, 30, None, None, None, 0.3)
    assert (facts.tool_calls, facts.failed_tool_calls, facts.denied_tool_calls) == (3, 1, 1)
    assert (facts.exit_codes, facts.errors, facts.error_spans) == ([2], {"exit_2": 1}, 2)
    assert facts.permissions == {"allow": {"user": 1}, "deny": {"rule": 1}}
    assert (facts.hooks, facts.blocked_hooks, facts.compactions) == (1, 1, 1)
    assert (facts.skills, facts.lines_added, facts.lines_removed) == ({"pdf": {"loaded": 1}}, 5, 1)
    assert facts.time == TimeSplit(6500, 5000, 4000, 4500)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.permutations(FULL_TURN + FULL_TURN[:4]))
def test_order_and_repeats_do_not_matter(tmp_path, shuffled):
    write_journal(tmp_path / "plain", FULL_TURN)
    write_journal(tmp_path / "shuffled", shuffled[:7], "w1")
    write_journal(tmp_path / "shuffled", shuffled[7:], "w2")

    assert audited(tmp_path / "shuffled") == audited(tmp_path / "plain")


def test_parallel_spans_are_not_counted_twice(journal):
    [turn] = turns(
        journal,
        [
            ours("root", None, "interaction", 0, 10),
            ours("a", "root", "tool", 0, 6),
            ours("b", "root", "tool", 2, 8),
            ours("wait", "b", "permission_wait", 2, 7),
            ours("agent", "a", "subagent", 1, 3),
            ours("model", "agent", "model", 1, 3),
        ],
    )

    assert facts_of(turn).time == TimeSplit(2000, 5000, 1000, 2000)


def test_a_subagent_in_another_process_is_part_of_the_turn(journal):
    child = [
        ours("child", "run", "interaction", 2, 4, prompt="own"),
        ours("call", "child", "model", 2, 3, tokens(5, 1), prompt="own"),
    ]
    write_journal(journal, child, "w2")
    parent = [ours("root", None, "interaction", 0, 9), ours("run", "root", "execution", 1, 5)]

    [turn] = turns(journal, parent)

    assert outline(turn) == ["root", "  run", "    child", "      call"]


def test_spans_beneath_a_parent_that_is_not_in_the_journal_stay_in_their_turn(journal):
    [turn] = turns(
        journal,
        [
            ours("root", None, "interaction", 0, 9),
            ours("tool", "foreign", "tool", 1, 2, {n.ANCESTOR_ID: "root"}),
            ours("child", "untraced", "interaction", 3, 4),
        ],
    )

    assert (turn.root.span_id, outline(turn)) == ("root", ["root", "  tool", "child"])


def test_turns_that_share_an_inbound_trace_stay_apart(journal):
    written = [
        ours("a", "ci", "interaction", 0, 2),
        ours("b", "ci", "interaction", 1, 3),
        ours("lone", "ci", "tool", 4, 5, prompt="p3"),
    ]

    assert [outline(turn) for turn in turns(journal, written)] == [["a"], ["b"], ["lone"]]


def test_a_wrapper_is_a_turn_only_if_it_holds_none(journal):
    wrapper = ours("run", None, "interaction", 0, 9, {n.WRAPPER: True}, prompt="outer")
    assert [turn.id for turn in turns(journal, [wrapper])] == ["outer"]

    inside = [ours(name, "run", "interaction", 1, 2, prompt=name) for name in ("a", "b")]
    write_journal(journal, [wrapper, *inside])
    run = read([journal], ids=["outer"])

    assert [turn.id for turn in run.turns] == ["a", "b"]
    assert [span.span_id for span in run.loose] == ["run"]


def test_a_resumed_turn_is_one_turn_and_its_tool_one_call(journal):
    call = {**BASH, n.TOOL_CALL_ID: "c1"}
    [turn] = turns(
        journal,
        [
            ours("first", None, "interaction", 0, 2, {n.OUTCOME: "suspended", n.TASK: "deploy"}),
            ours("asked", "first", "tool", 1, 2, call),
            ours("gap", "first", "permission_wait", 2, 3600),
            ours("second", "first", "interaction", 3600, 3602, {n.RESUMED: True, **COMPLETED}),
            ours("ran", "second", "tool", 3600, 3601, call),
        ],
    )

    facts = facts_of(turn)
    assert (facts.outcome, facts.task, facts.tool_calls) == ("completed", "deploy", 1)
    assert facts.duration_ms == 3_602_000
    assert [(f.code, f.span_ids) for f in findings_of(turn)] == [("mostly_waiting", ["gap"])]


@pytest.mark.parametrize("inner_is_present", [True, False])
def test_usage_under_another_instrumentor_counts_once(journal, inner_is_present):
    shadowed = {n.DUPLICATE_USAGE["input_tokens"]: 7, n.DUPLICATE_USAGE["output_tokens"]: 3}
    attributes = {n.OPERATION: "chat", **tokens(7, 3)}
    inner = records.Span(
        "ab" * 16,
        "sdk",
        "model",
        "messages.create",
        at(1),
        attributes,
        scope=("sdk", ""),
        end=at(2),
    )
    root = ours("root", None, "interaction", 0, 3, {n.TOTALS["input_tokens"]: 7})
    write_journal(
        journal, [root, ours("model", "root", "model", 1, 2, shadowed)] + [inner] * inner_is_present
    )

    found = audited(journal)

    assert (found["usage"]["input_tokens"], found["model_calls"]) == (7, 1)


def test_a_response_id_counts_once_and_a_reused_tool_call_id_does_not(journal):
    reply = {**tokens(7, 3), n.RESPONSE_ID: "r1"}
    call = {**BASH, n.TOOL_CALL_ID: "call_0"}
    written = [ours("root", None, "interaction", 0, 9)]
    written += [ours(f"m{i}", "root", "model", i, i + 1, reply) for i in (0, 2)]
    written += [ours(f"t{i}", "root", "tool", i, i + 1, call) for i in (1, 3)]
    write_journal(journal, written)

    found = audited(journal)

    assert (found["usage"]["input_tokens"], found["tool_calls"]) == (7, 2)


SUPPLIER = [
    ours("context", "root", "context", 0, 1, {n.CONTEXT_MISSING: ["rules/low-volume"]}),
    ours(
        "query", "root", "tool", 1, 2,
        {
            n.TOOL_NAME: "query", n.TOOL_ARGUMENT_PREFIX + "min_calls": 20, n.COVERAGE_RISK: True,
            n.COVERAGE_INTENDED: 14, n.COVERAGE_ACTUAL: 12,
            n.COVERAGE_FILTER_PREFIX + "min_calls": 20,
        },
    ),
    ours(
        "blame", "root", "step", 2, 3,
        {n.NAME: "classify", n.ERROR_ATTRIBUTION: "client", n.ERROR_CONFIDENCE: 0.62},
        error=True,
    ),
    *(
        ours(f"d{i}", "root", "decision", 3 + i, 4 + i, {n.NAME: "next", n.DECISION_REPEATS: i})
        for i in range(5)
    ),
]  # fmt: skip


def test_the_causes_of_a_wrong_answer_are_found(journal):
    found = codes(journal, [ours("root", None, "interaction", 0, 9, COMPLETED), *SUPPLIER])

    assert {code: finding.span_ids for code, finding in found.items()} == {
        "failures_in_successful_turn": ["blame"],
        "repeated_decision": ["d0", "d1", "d2", "d3", "d4"],
        "required_context_missing": ["context"],
        "coverage_risk_not_downgraded": ["query"],
        "forced_attribution": ["blame"],
    }
    coverage = found["coverage_risk_not_downgraded"]
    assert coverage.message == "query covered 12 of 14 (min_calls=20), yet the outcome is completed"
    assert coverage.detail["arguments"] == {"min_calls": 20}


def test_a_downgraded_outcome_answers_a_coverage_risk(journal):
    root = ours("root", None, "interaction", 0, 9, {n.OUTCOME: "needs_review"})

    assert codes(journal, [root, SUPPLIER[1]]) == {}


@pytest.mark.parametrize(("blamed", "confidence"), [("unknown", 0.1), ("client", 0.7)])
def test_an_honest_attribution_is_no_finding(journal, blamed, confidence):
    said = {n.ERROR_ATTRIBUTION: blamed, n.ERROR_CONFIDENCE: confidence}

    assert codes(journal, [ours("root", None, "interaction", 0, 1, said, error=True)]) == {}


def test_retries_form_a_chain_and_are_not_also_repeats(journal):
    written = [
        ours("root", None, "interaction", 0, 9, {n.OUTCOME: "partial"}),
        ours("a", "root", "tool", 0, 1, BASH, error=True),
        ours("b", "root", "tool", 1, 2, {**BASH, n.RETRY_OF: "a", n.TOOL_REPEATS: 1}, error=True),
        ours("c", "root", "tool", 2, 3, {**BASH, n.RETRY_OF: "b", n.TOOL_REPEATS: 2}),
        ours("d", "root", "tool", 3, 4, {n.TOOL_NAME: "ls"}),
        ours("e", "root", "tool", 4, 5, {n.TOOL_NAME: "ls", n.TOOL_REPEATS: 1}),
    ]

    found = codes(journal, written)

    assert {code: finding.span_ids for code, finding in found.items()} == {
        "retry_chain": ["a", "b", "c"],
        "repeated_call": ["d", "e"],
    }
    assert found["retry_chain"].detail["recovered"] is True


def review(outcome, seconds):
    return records.Log(n.EVENT_REVIEW, at(seconds), {n.PROMPT_ID: "p1", n.REVIEW_OUTCOME: outcome})


def test_the_latest_review_stands_beside_the_outcome(journal):
    write_journal(journal, [review("failed", 20), review("completed", 10)], "reviewer")

    found = codes(journal, [ours("root", None, "interaction", 0, 1, COMPLETED)])

    assert found["outcome_differs"].detail == {"reported": "completed", "reviewed": "failed"}


def test_a_journal_written_as_portable_gives_the_same_facts(journal, tmp_path):
    wrapper = ours("run", None, "interaction", 0, 99, {n.WRAPPER: True}, prompt="outer")
    held = ours("root", "run", "interaction", 30, 39, COMPLETED, trace="cd" * 16, prompt="p2")
    wrapper.trace_id = held.trace_id
    open_span = ours("open", "root", "tool", 19, None, BASH)
    write_journal(journal, [*FULL_TURN, *SUPPLIER, open_span, review("failed", 50), wrapper, held])
    copy = tmp_path / "copy.jsonl"

    copy.write_bytes(b"".join(portable_lines(read([journal]))))

    assert audited(copy) == {**audited(journal), "sources": ["portable"]}
    assert len(audited(copy)["findings"]) == 7
