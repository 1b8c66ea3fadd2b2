import asyncio
import sys

import pytest

from agent_otel import agent_trace
from agent_otel.testing import capture


class Pause(Exception):
    pass


class Answer(Exception):
    pass


def leave_with(error):
    with pytest.raises(type(error)) as caught, agent_trace.interaction():
        raise error
    assert caught.value is error


def test_an_exception_gives_its_class_and_place_but_not_its_message(recorded):
    leave_with(TimeoutError("the customer's secret plan"))

    (span,) = recorded.spans
    assert recorded.outline() == ["interaction outcome=failed error=TimeoutError"]
    assert span.attributes["agent_otel.error.class"] == "timeout"
    assert span.attributes["code.function.name"] == "leave_with"
    assert span.attributes["code.file.path"] == __file__
    assert "secret plan" not in repr(span)


@pytest.mark.parametrize("content", ["off", "local"])
def test_an_exception_that_cannot_be_printed_propagates(content):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    with capture(content=content) as recorded:
        leave_with(Unprintable())

    assert recorded.spans[0].attributes["error.type"].endswith("Unprintable")


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (asyncio.CancelledError(), "interaction outcome=cancelled"),
        (KeyboardInterrupt(), "interaction outcome=cancelled"),
        (SystemExit(1), "interaction outcome=failed error=SystemExit"),
        (SystemExit(0), "interaction"),
    ],
)
def test_cancellation_differs_from_success_and_from_error(recorded, error, line):
    leave_with(error)
    assert recorded.outline() == [line]


@pytest.mark.parametrize(
    ("expected", "error", "outcome"),
    [([Pause], Pause(), "suspended"), ({Answer: "completed"}, Answer(), "completed")],
)
def test_an_expected_exception_is_an_outcome(expected, error, outcome):
    with capture(expected=expected) as recorded:
        leave_with(error)
    assert recorded.outline() == [f"interaction outcome={outcome}"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs exception groups")
def test_a_group_is_an_error_only_if_one_of_its_members_is():
    group = BaseExceptionGroup  # noqa: F821
    with capture(expected=[Pause]) as recorded:
        leave_with(group("", [Pause()]))
        leave_with(group("", [Pause(), OSError()]))
    assert [span.status for span in recorded.spans] == [0, 2]


def test_a_stated_outcome_and_failure_stand_when_an_exception_follows(recorded):
    with pytest.raises(OSError), agent_trace.interaction() as turn:
        turn.outcome("partial", reason="12 of 14")
        turn.fail("QUOTA", attribution="provider")
        raise OSError
    assert recorded.outline() == ["interaction outcome=partial error=QUOTA"]


def test_a_result_that_reports_an_error_fails_its_tool(recorded):
    result = {"isError": True, "content": []}
    assert agent_trace.tool("mcp")(lambda: result)() is result
    assert recorded.outline() == ["execute_tool mcp error=tool_error"]


@pytest.mark.parametrize(
    ("raw", "category"),
    [
        ("AUTH_FAILED", "auth"),
        (401, "auth"),
        ("RateLimitError", "rate_limit"),
        ("context_length_exceeded", "context_limit"),
        (ConnectionResetError, "network"),
        (FileNotFoundError("x"), "not_found"),
        ("overloaded_error", "unavailable"),
        ("gremlins", "unknown"),
    ],
)
def test_a_failure_has_a_raw_and_a_normalised_class(recorded, raw, category):
    with agent_trace.tool("query") as tool:
        tool.fail(raw, attribution="client", confidence=0.62, action="dropped")

    attributes = recorded.one("tool").attributes
    assert [
        attributes[f"agent_otel.error.{key}"]
        for key in ("class", "attribution", "confidence", "action")
    ] == [category, "client", 0.62, "dropped"]


def test_a_skill_that_fails_to_load_says_so(recorded):
    with agent_trace.skill("pdf"), agent_trace.handoff("billing"):
        pass
    with pytest.raises(KeyError), agent_trace.skill("xlsx"):
        raise KeyError

    assert [s.attributes["agent_otel.skill.status"] for s in recorded.all("skill")] == [
        "loaded",
        "failed",
    ]
    assert recorded.one("handoff billing").attributes["gen_ai.transfer.target.name"] == "billing"
