import pytest

from agent_otel import agent_trace
from agent_otel.testing import capture


def own(span, prefix):
    return {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}


def test_an_interaction_records_its_task_and_only_the_length_of_its_prompt(recorded):
    with agent_trace.interaction(
        prompt="check every supplier",
        task="report",
        success_criteria=["covers all"],
        risk="high",
        config={"model": "m", "sandbox": {"network": False}, "api_key": "hunter2"},
    ):
        pass

    assert own(recorded.spans[0], "agent_otel.") == {
        "kind": "interaction",
        "prompt.length": 20,
        "task": "report",
        "success_criteria": ["covers all"],
        "risk": "high",
        "config.model": "m",
        "config.sandbox.network": False,
        "config.api_key": "[redacted]",
    }


@pytest.mark.parametrize("disabled", [False, True])
def test_the_harness_learns_what_is_missing_and_what_repeats_even_when_disabled(disabled):
    repeats = []
    with capture(disabled=disabled):
        for _ in range(2):
            with agent_trace.interaction():
                with agent_trace.context_assembly(required=["schema", "never offered"]) as context:
                    context.include("schema")
                    context.drop("rule", reason="budget", required=True)
                    context.drop("history", reason="budget")
                old, new = (agent_trace.tool("q").start() for _ in range(2))
                for evidence, choice in [
                    (old, "a"),
                    (old, "a"),
                    (old, "b"),
                    (old, "a"),
                    (new, "a"),
                ]:
                    with agent_trace.decision("next", evidence=evidence) as decision:
                        decision.choose(choice)
                    repeats.append(decision.repeats)

    assert context.missing == ["never offered", "rule"]
    assert repeats == [0, 1, 0, 2, 0] * 2


def test_context_decisions_and_scores_are_recorded_as_references(recorded):
    with agent_trace.interaction():
        with agent_trace.context_assembly() as context:
            context.include("schema", version=3, tokens=120, compression="summary")
            context.drop("rule", reason="budget", required=True)
        with agent_trace.compaction(tokens_before=9000) as compaction:
            compaction.tokens(after=800)
        with agent_trace.decision("blame", evidence=[context]) as decision:
            decision.choose("client", confidence=0.62, dropped=["S7"])
        with agent_trace.evaluation("coverage") as evaluation:
            evaluation.score(0.86, label="fail")

    assert own(recorded.one("context"), "agent_otel.context.") == {
        "included": ["schema"],
        "dropped": ["rule"],
        "missing": ["rule"],
        "tokens": 120,
    }
    assert recorded.one("context").events[1].attributes["agent_otel.ref.reason"] == "budget"
    assert own(recorded.one("compaction"), "agent_otel.compaction.tokens_") == {
        "before": 9000,
        "after": 800,
    }
    assert own(recorded.one("decision"), "agent_otel.decision.") == {
        "evidence": [context.span_id],
        "choice": "client",
        "confidence": 0.62,
        "dropped": ["S7"],
        "repeats": 0,
    }
    assert own(recorded.one("evaluation"), "gen_ai.evaluation.") == {
        "name": "coverage",
        "score.value": 0.86,
        "score.label": "fail",
    }


def test_a_tool_records_its_summary_coverage_and_edits(recorded):
    with agent_trace.tool("q", arguments='{"min_calls": 20, "sql": "x"}', keep="min_calls") as tool:
        tool.result([1] * 12, summary={"rows": 12, "by_class": {"timeout": 9}})
        tool.coverage(intended=14, actual=12, filters={"min_calls": 20})
        tool.edited(added=3, removed=1, accepted=False)

    assert own(recorded.spans[0], "agent_otel.") == {
        "kind": "tool",
        "tool.arguments": ["min_calls:int", "sql:str[1]"],
        "tool.argument.min_calls": 20,
        "tool.result": "list[12]",
        "tool.result.rows": 12,
        "tool.result.by_class.timeout": 9,
        "coverage.intended": 14,
        "coverage.actual": 12,
        "coverage.filter.min_calls": 20,
        "coverage.risk": True,
        "edit.lines_added": 3,
        "edit.lines_removed": 1,
        "edit.accepted": False,
    }


def test_only_equal_calls_in_a_row_are_repeats(recorded):
    with agent_trace.interaction():
        for command in (["ls"], ["ls"], ["ls"], ["id"], ["ls"], object(), object()):
            with agent_trace.tool("bash", arguments={"command": command}):
                pass

    repeats = [span.attributes.get("agent_otel.tool.repeats") for span in recorded.all("tool")]
    assert repeats == [None, 1, 2, None, None, None, None]


def audited_turn():
    with agent_trace.interaction("p", "s", user_id="u", prompt="hello") as turn:
        agent_trace.mcp_connection("files", "connected", transport="pipe")
        agent_trace.permission_mode_changed("default", "plan", by="user")
        with agent_trace.tool("bash", call_id="c1"):
            with agent_trace.permission_wait() as wait:
                wait.allow(by="rule")
            with agent_trace.execution() as run:
                run.exited(1)
        with agent_trace.tool("rm"), agent_trace.permission_wait() as wait:
            wait.deny(by="user")
        with agent_trace.interaction():
            pass
        turn.outcome("needs_review")
    return turn


def test_each_audit_event_names_its_user_session_prompt_and_trace():
    with capture(audit_events=True) as recorded:
        turn = audited_turn()

    assert [event.name.removeprefix("agent_otel.") for event in recorded.events] == [
        "user_prompt",
        "mcp_server_connection",
        "permission_mode_changed",
        "tool_decision",
        "tool_result",
        "tool_decision",
        "turn_summary",
    ]
    for event in recorded.events:
        assert [event.attributes[k] for k in ("prompt.id", "session.id", "user.id")] == list("psu")
        assert event.trace_id == turn.trace_id
    assert recorded.events[3].attributes["gen_ai.tool.call.id"] == "c1"
    assert recorded.events[4].attributes["agent_otel.success"] is False
    assert recorded.events[-1].attributes["agent_otel.outcome"] == "needs_review"
    assert "hello" not in repr(recorded.events)


def test_a_review_stands_beside_the_reported_outcome(recorded):
    audited_turn()
    agent_trace.review("p", "partial", reason="missed a supplier")

    assert recorded.outline()[0] == "interaction outcome=needs_review"
    assert recorded.events[-1].attributes == {
        "prompt.id": "p",
        "agent_otel.review.outcome": "partial",
        "agent_otel.review.reason": "missed a supplier",
    }


@pytest.mark.parametrize("disabled", [False, True])
def test_interleaved_turns_count_their_own_repeats(disabled):
    @agent_trace.interaction
    def turn():
        for _ in range(3):
            with agent_trace.decision("next") as decision:
                pass
            yield decision.repeats

    with capture(disabled=disabled):
        assert list(zip(turn(), turn(), strict=True)) == [(0, 0), (1, 1), (2, 2)]
