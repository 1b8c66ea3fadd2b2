"""A framework's own spans: what the harness can say of them, and what they are not."""

import contextlib
import json

import pytest
from opentelemetry.trace import StatusCode

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.record.otel import provider
from support.journals import journal_spans, outlines
from support.querying import recording
from support.spans import audited, document, foreign

USAGE = {
    "gen_ai.operation.name": "chat",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 10,
}


@pytest.fixture
def framework(journal):
    with recording(journal, expected={LookupError: "suspended", StopIteration: None}):
        yield provider.own.get_tracer("framework").start_as_current_span


@pytest.mark.parametrize("outer", [agent_trace.interaction, contextlib.nullcontext])
def test_within_its_tool_the_harness_speaks_of_that_tool(framework, journal, outer):
    @agent_trace.tool(keep=["limit"])
    def search(limit=20):
        agent_trace.current().annotate(index="main")

    with outer(), framework("invoke_agent clerk"):
        with framework("execute_tool search"):
            search()
        with framework("execute_tool look"), framework("GET"):
            agent_trace.current().fail("no_rows")
        with framework("execute_tool shell"):
            agent_trace.current().exited(2)
        with framework("execute_tool bash"), agent_trace.execution() as run:
            run.exited(127)
        with framework("execute_tool edit"), agent_trace.permission_wait() as wait:
            wait.deny(by="user")

    facts = audited(journal)
    assert (facts["turns"], facts["failed"], facts["exit_codes"]) == (1, False, [2, 127])
    assert [facts[f"{part}tool_calls"] for part in ("", "failed_", "denied_")] == [5, 3, 1]
    assert facts["errors"] == {"no_rows": 1, "nonzero_exit": 1, "command_not_found": 1}
    (span,) = [span for span in journal_spans(journal) if span.name == "execute_tool search"]
    assert (span.attributes["agent_otel.tool.argument.limit"], span.attributes["index"]) == (
        20,
        "main",
    )


def test_a_tool_of_another_name_within_it_is_a_call_of_its_own(framework, journal):
    with agent_trace.interaction(), framework("execute_tool outer"), agent_trace.tool("inner"):
        pass

    assert audited(journal)["tool_calls"] == 2
    assert journal_spans(journal)[0].attributes[names.TOTALS["tool_calls"]] == 2


@pytest.mark.parametrize(
    ("error", "described", "calls"),
    [(KeyError, " outcome=suspended", 0), (StopIteration, "", 1), (OSError, " error=OSError", 1)],
)
def test_expected_exceptions_are_no_errors_there_either(
    framework, journal, error, described, calls
):
    with agent_trace.interaction(), agent_trace.model():
        span = provider.own.get_tracer("framework").start_span("execute_tool ask")
        span.record_exception(error())
        span.set_status(StatusCode.ERROR)
        span.end()

    assert outlines(journal)[0][-1].strip() == "execute_tool ask" + described
    assert audited(journal)["tool_calls"] == calls


@pytest.mark.parametrize(
    ("said", "counts"),
    [
        ({"pydantic_ai.tool.deferral.name": "ApprovalRequired"}, {}),
        (
            {"gcp.vertex.agent.tool_response": '{"error": "This tool call requires confirmation, '},
            {},
        ),
        (
            {
                "gcp.vertex.agent.tool_response": '{"error": "This tool call is rejected."}',
                "error.type": "TOOL_ERROR",
            },
            {"delete": {"calls": 1, "failed": 0, "denied": 1}},
        ),
    ],
)
def test_a_call_that_was_held_back_is_no_success_here_or_in_a_file(
    framework, journal, tmp_path, said, counts
):
    with agent_trace.interaction(), framework("execute_tool delete", attributes=said):
        pass
    file = tmp_path / "spans.json"
    file.write_text(json.dumps(document([foreign(1, 0, "execute_tool delete", 0, 1, said)])))

    assert audited(journal)["tools"] == audited(file)["tools"] == counts


@pytest.mark.parametrize("arguments", [{names.TOOL_ARGUMENTS: '{"query": "private"}'}, {}])
def test_repeats_are_found_or_said_to_be_unobserved(framework, journal, arguments):
    with agent_trace.interaction():
        for _ in range(3):
            with framework("execute_tool search", attributes=arguments):
                pass

    facts = audited(journal)
    assert [finding["code"] for finding in facts["findings"]] == ["repeated_call"] * len(arguments)
    assert ("repeated_calls" in facts["not_observed"]) is not bool(arguments)


# The library, start and end of each span of 1,000 tokens, and how many calls they are.
SIDE_BY_SIDE = {
    "two libraries": ([("a", 0, 5), ("b", 1, 4)], 1),
    "three libraries": ([("a", 0, 5), ("b", 1, 4), ("c", 2, 6)], 1),
    "two parallel calls, each reported twice": (
        [("a", 0, 5), ("a", 0, 6), ("b", 1, 4), ("b", 1, 5)],
        2,
    ),
    "one library": ([("a", 0, 5), ("a", 1, 4)], 2),
    "one after the other": ([("a", 0, 2), ("b", 3, 4)], 2),
}


@pytest.mark.parametrize(("spans", "calls"), SIDE_BY_SIDE.values(), ids=SIDE_BY_SIDE)
def test_a_call_that_is_reported_side_by_side_counts_once(
    framework, journal, tmp_path, spans, calls
):
    with agent_trace.interaction() as turn:
        for library, start, end in sorted(spans, key=lambda span: span[2]):
            at = turn._record.start
            tracer = provider.own.get_tracer(library)
            tracer.start_span("chat", attributes=USAGE, start_time=at + start).end(at + end)
    whole = document([foreign(9, 0, "invoke_agent x", 0, 9)])
    whole["resourceSpans"][0]["scopeSpans"] += [
        {"scope": {"name": library}, "spans": [foreign(number, 9, "chat", start, end, USAGE)]}
        for number, (library, start, end) in enumerate(spans, 1)
    ]
    (tmp_path / "spans.json").write_text(json.dumps(whole))

    for facts in map(audited, (journal, tmp_path / "spans.json")):
        assert (facts["model_calls"], facts["usage"]["input_tokens"]) == (calls, 1000 * calls)
    sent = sum(
        span.attributes.get(names.USAGE["input_tokens"], 0) for span in journal_spans(journal)
    )
    assert sent == 1000 * calls


def test_a_span_that_only_prepares_a_request_is_no_call(framework, journal):
    marked = {"openinference.span.kind": "LLM", "llm.model_name": "m"}
    with agent_trace.interaction():
        for name in ("OpenAI._prepare_chat_with_tools", "OpenAI.achat"):
            with framework(name, attributes=marked):
                pass

    assert audited(journal)["model_calls"] == 1
