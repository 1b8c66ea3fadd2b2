import copy
import datetime
import gc
import logging
from unittest import mock

import pytest
from opentelemetry import trace

from agent_otel import agent_trace
from agent_otel.record.guard import UsageError
from agent_otel.testing import capture

T0 = 1_800_000_000


def test_a_turn_is_one_tree_and_a_completed_one_can_hold_failed_tools(recorded):
    with agent_trace.interaction("p1", session_id="s1", user_id="u1") as turn:
        with agent_trace.model("m", provider="anthropic") as call:
            call.usage(input_tokens=100, output_tokens=7)
        with agent_trace.hook("pre_tool_use"):
            pass
        with agent_trace.tool("bash", call_id="c1") as first:
            with agent_trace.permission_wait() as wait:
                wait.allow(by="user")
            with agent_trace.execution() as run:
                run.exited(127)
        with (
            agent_trace.tool("task", retry_of=first),
            agent_trace.execution(),
            agent_trace.subagent("reviewer"),
            agent_trace.step("read"),
            agent_trace.model("m") as call,
        ):
            call.usage(input_tokens=20, output_tokens=3, cost_usd=0.5)
        turn.outcome("completed")

    assert recorded.outline() == [
        "interaction outcome=completed",
        "  chat m in=100 out=7",
        "  hook pre_tool_use",
        "  execute_tool bash error=command_not_found",
        "    permission_wait decision=allow by=user",
        "    execution exit_code=127 error=command_not_found",
        "  execute_tool task",
        "    execution",
        "      invoke_agent reviewer",
        "        step read",
        "          chat m in=20 out=3",
    ]
    identity = {"prompt.id": "p1", "session.id": "s1", "gen_ai.conversation.id": "s1"}
    for span in recorded.spans:
        assert {**identity, "user.id": "u1"}.items() <= span.attributes.items()
    retry = recorded.one("execute_tool task")
    assert retry.attributes["agent_otel.retry_of"] == first.span_id == retry.links[0].span_id
    root = recorded.one("interaction").attributes
    assert {k[17:]: v for k, v in root.items() if k.startswith("agent_otel.total.")} == {
        "input_tokens": 120,
        "output_tokens": 10,
        "cost_usd": 0.5,
        "model_calls": 2,
        "tool_calls": 2,
        "failed_tool_calls": 1,
    }
    assert recorded.one("subagent").attributes["agent_otel.total.input_tokens"] == 20
    assert sum(s.attributes.get("gen_ai.usage.input_tokens", 0) for s in recorded.spans) == 120
    assert "gen_ai.tool.name" not in recorded.one("permission_wait").attributes


def test_waiting_for_approval_is_not_counted_as_running(recorded):
    tool = agent_trace.tool("bash").start(at=float(T0))
    wait = agent_trace.permission_wait(parent=tool).start(at=T0 * 10**9)
    wait.allow(by="user")
    wait.end(at=datetime.datetime.fromtimestamp(T0 + 40, datetime.timezone.utc))
    with tool.use():
        run = agent_trace.execution().start(at=T0 + 40)
    run.exited(0)
    run.end(at=(T0 + 42) * 1000)
    tool.end(at=T0 + 42)
    tool.end(at=T0 + 99)

    assert recorded.outline(durations=True) == [
        "execute_tool bash 42s",
        "  permission_wait 40s decision=allow by=user",
        "  execution 2s exit_code=0",
    ]


def test_a_started_span_is_not_current_and_a_forgotten_one_is_unfinished(recorded):
    with agent_trace.interaction():
        forgotten = agent_trace.tool("slow").start()
        with agent_trace.step("next"):
            pass
        del forgotten
        gc.collect()
        assert recorded.one("tool").attributes["agent_otel.unfinished"] is True

    assert recorded.outline() == ["interaction", "  execute_tool slow unfinished", "  step next"]
    assert len({span.attributes["prompt.id"] for span in recorded.spans}) == 1


def test_facts_can_arrive_late(recorded):
    with agent_trace.interaction() as turn, agent_trace.model() as call:
        call.usage(input_tokens=5, output_tokens=1)
        call.usage(output_tokens=9)
        call.update(name="routed", provider="openai", attributes={"route": "b"})
        turn.update(session_id="late", prompt_id="p9", agent="coder")

    assert recorded.outline() == ["interaction coder", "  chat routed in=5 out=9"]
    assert {(s.attributes["session.id"], s.attributes["prompt.id"]) for s in recorded.spans} == {
        ("late", "p9")
    }
    assert recorded.one("model").attributes["route"] == "b"


def test_denials_blocks_and_accepted_exit_codes_are_not_errors(recorded):
    with agent_trace.interaction():
        with agent_trace.tool("rm"), agent_trace.permission_wait() as wait:
            wait.deny(by="reviewer", risk="high")
        with agent_trace.hook("guard") as hook:
            hook.block(reason="protected path")
        with agent_trace.tool("grep"), agent_trace.execution() as run:
            run.exited(1, ok=True)

    assert [span.status for span in recorded.spans] == [0] * 6
    assert recorded.one("execute_tool rm").attributes["agent_otel.permission.decision"] == "deny"
    assert recorded.one("permission_wait").attributes["agent_otel.permission.risk"] == "high"
    assert recorded.one("hook").attributes["agent_otel.hook.blocked"] is True


def test_a_retry_absorbs_its_tools_failure_but_another_command_does_not(recorded):
    for name, retry in (("retried", True), ("moved on", False)):
        with agent_trace.tool(name):
            with agent_trace.execution() as first:
                first.exited(1)
            with agent_trace.execution(retry_of=first if retry else None) as second:
                second.exited(0)

    assert [span.status for span in recorded.all("tool")] == [0, 2]


def test_a_subagents_failed_command_does_not_fail_the_tool_that_started_it(recorded):
    with (
        agent_trace.interaction(),
        agent_trace.tool("task"),
        agent_trace.subagent("helper"),
        agent_trace.execution() as run,
    ):
        run.exited(1)

    assert [span.name for span in recorded.spans if span.status] == ["execution"]


def test_a_call_inside_another_of_ours_counts_once(recorded):
    with agent_trace.interaction(), agent_trace.model("m") as outer:
        with agent_trace.model("m") as inner:
            inner.usage(input_tokens=10)
        outer.usage(input_tokens=10)

    assert sum(s.attributes.get("gen_ai.usage.input_tokens", 0) for s in recorded.spans) == 10
    assert recorded.one("interaction").attributes["agent_otel.total.input_tokens"] == 10


def test_other_instrumentation_sees_our_span_as_the_current_one(recorded):
    with agent_trace.tool("bash") as tool:
        span = trace.get_current_span()
        assert span is tool.span and span.is_recording() and agent_trace.current() is tool
        assert trace.format_span_id(span.get_span_context().span_id) == tool.span_id
        span.set_attribute("http.response.status_code", 503)
        span.record_exception(ValueError("private words"))
        span.set_status(trace.StatusCode.ERROR, "private words")

    assert trace.get_current_span() is trace.INVALID_SPAN
    assert recorded.one("tool").attributes["http.response.status_code"] == 503
    assert recorded.one("tool").status == 2
    assert "private" not in repr(recorded.spans)


def test_current_is_safe_to_use_outside_any_span(recorded):
    nothing = agent_trace.current()
    nothing.annotate(a=1)
    nothing.coverage(14, 12)
    with agent_trace.step("root", parent=nothing):
        pass

    assert not nothing and nothing.trace_id is None
    assert recorded.outline() == ["step root"]


def test_an_approval_resumes_in_the_same_trace_with_the_gap_as_a_wait():
    with capture() as before, agent_trace.interaction("p", "s", user_id="u", agent="a") as turn:
        token = turn.suspend()
    with capture() as after, agent_trace.interaction(resume=token) as turn:
        turn.outcome("completed")

    paused, gap, resumed = before.spans[0], after.one("permission_wait"), after.one("interaction")
    assert before.outline() == ["interaction a outcome=suspended"]
    assert resumed.name == "interaction a" and resumed.attributes["agent_otel.resumed"]
    assert paused.start <= gap.start <= paused.end and gap.end == resumed.start
    for span in (gap, resumed):
        assert (span.trace_id, span.parent_id) == (paused.trace_id, paused.span_id)
        assert [span.attributes[k] for k in ("prompt.id", "session.id", "user.id")] == list("psu")


def misuse():
    with agent_trace.interaction(resume="junk", colour="red", config=3) as turn:
        turn.outcome("splendid")
        turn.update(no_such_argument=1)
        with agent_trace.model("m", parent=42, retry_of="nonsense") as call:
            call.usage(input_tokens=-1, output_tokens=4, cost_usd=float("nan"))
        call.usage(input_tokens=1)
        agent_trace.step("s").start(at="noon").end()


def test_wrong_arguments_are_logged_once_and_left_out(caplog):
    with caplog.at_level(logging.WARNING), capture(strict=False) as recorded:
        misuse()
        said = len(caplog.records)
        misuse()

    assert recorded.outline() == ["interaction", "  chat m out=4", "  step s"] * 2
    assert len(caplog.records) == said >= 8
    assert "outcome must be one of completed" in caplog.text


def test_strict_mode_raises_instead(recorded):
    with pytest.raises(UsageError, match="resume"):
        misuse()


def test_an_unknown_keyword_costs_only_itself(caplog):
    with capture(strict=False) as recorded, agent_trace.interaction() as turn:
        turn.update(task="fix", colour="red")
        with agent_trace.model("m") as call:
            call.usage(input_tokens=10, output_tokens=5, total_tokens=15)
        with agent_trace.context_assembly(required=["rule"]) as context:
            context.include("rule", why="asked")
        with agent_trace.decision("next") as decision:
            decision.choose("stop", why="done")
        agent_trace.review("p", "failed", who="me")

    assert recorded.outline()[1] == "  chat m in=10 out=5"
    assert recorded.one("interaction").attributes["agent_otel.task"] == "fix"
    assert context.missing == []
    assert recorded.one("decision").attributes["agent_otel.decision.choice"] == "stop"
    assert recorded.events[0].attributes["agent_otel.review.outcome"] == "failed"
    assert "total_tokens" in caplog.text


def test_current_is_safe_to_use_in_a_span_of_another_kind(caplog):
    reply = {"usage": {"input_tokens": 1}}
    with capture(strict=False) as recorded, agent_trace.step("helper"):
        assert agent_trace.current().record(reply) is reply
        agent_trace.current().outcome("completed")

    assert recorded.outline() == ["step helper"]
    assert "`outcome` on a span (step)" in caplog.text
    with capture(), agent_trace.step("helper"), pytest.raises(UsageError):
        agent_trace.current().exited(1)


def test_a_copy_of_the_harnesss_state_holds_the_same_handle(recorded):
    with agent_trace.interaction() as turn:
        assert copy.deepcopy({"turn": turn})["turn"] is turn


def test_a_risk_level_is_stored_in_lower_case(recorded):
    with agent_trace.interaction(risk="HIGH"), agent_trace.permission_wait() as wait:
        wait.allow(by="user", risk="Critical")

    assert recorded.one("interaction").attributes["agent_otel.risk"] == "high"
    assert recorded.one("permission_wait").attributes["agent_otel.permission.risk"] == "critical"


def test_the_mocks_of_a_harnesss_own_tests_pass_through(recorded):
    reply = mock.MagicMock()
    with agent_trace.interaction(reply.id), agent_trace.model(reply.model) as call:
        assert call.record(reply) is reply
    assert recorded.outline() == ["interaction", "  chat <MagicMock>"]
