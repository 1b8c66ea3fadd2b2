"""Approvals in a loop of one's own."""

import pytest

from agent_otel import agent_trace
from support.journals import outlines
from support.querying import recording
from support.spans import audited


@pytest.mark.parametrize(("decision", "denied"), [("allow", 0), ("deny", 2)])
def test_one_wait_covers_several_tools(journal, decision, denied):
    with recording(journal), agent_trace.interaction():
        with agent_trace.permission_wait() as wait:
            getattr(wait, decision)(by="user")
        for name in ("edit", "commit"):
            with agent_trace.tool(name, permission=wait):
                pass

    facts = audited(journal)
    assert (facts["tool_calls"], facts["denied_tool_calls"]) == (2, denied)
    assert facts["permissions"] == {decision: {"user": 1}}


def test_a_turn_resumes_with_the_decision_that_ended_its_wait(journal):
    with recording(journal):
        with agent_trace.interaction() as turn:
            saved = turn.suspend()
        with agent_trace.interaction(resume=saved, decision="deny", by="reviewer") as turn:
            agent_trace.tool("refund", permission=turn).start().end()

    assert outlines(journal) == [
        [
            "interaction outcome=suspended",
            "  permission_wait decision=deny",
            "  interaction",
            "    execute_tool refund decision=deny",
        ]
    ]
    assert audited(journal)["permissions"] == {"deny": {"reviewer": 1}}


def test_an_expected_exception_may_set_no_outcome(journal):
    @agent_trace.interaction
    def turn():
        with agent_trace.step("route"):
            raise KeyError

    with recording(journal, expected={KeyError: None}), pytest.raises(KeyError):
        turn()
    assert outlines(journal) == [["interaction", "  step route"]]


@pytest.mark.parametrize("wrong", ["yes", agent_trace.permission_wait(), agent_trace.step()])
def test_a_wrong_permission_is_refused(recorded, wrong):
    with (
        pytest.raises(ValueError, match="permission must be"),
        agent_trace.tool("x", permission=wrong),
    ):
        pass
