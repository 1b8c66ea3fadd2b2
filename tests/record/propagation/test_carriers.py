"""Headers are read as W3C says, and by the propagators that were asked for."""

import email.message

import pytest
from opentelemetry import baggage, context

from agent_otel import agent_trace
from agent_otel.testing import capture
from support.delivery import harness, reported

TRACE = "0af7651916cd43dd8448eb211c80319c"
PARENT = f"00-{TRACE}-b7ad6b7169203331-01"


def as_message(pairs):
    message = email.message.Message()
    for key, value in pairs:
        message[key] = value
    return message


def as_lists(pairs):
    return {key: [value for other, value in pairs if other == key] for key, _ in pairs}


@pytest.fixture(params=[as_message, as_lists, lambda ps: [(k.encode(), v.encode()) for k, v in ps]])
def passed_on(request, recorded):
    def passed_on(*pairs):
        with agent_trace.interaction(parent=request.param(pairs)):
            return agent_trace.carrier()

    return passed_on


def test_lines_of_state_and_of_baggage_are_joined(passed_on):
    lines = [("tracestate", "a=1"), ("TraceState", ""), ("tracestate", "b=2")]
    carrier = passed_on(("traceparent", PARENT), *lines, ("baggage", "c=3"), ("baggage", "d=4"))
    assert (carrier["tracestate"], carrier["baggage"]) == ("a=1,b=2", "c=3,d=4")


@pytest.mark.parametrize(
    ("given", "kept"),
    [("a=1,a=2", "a=1"), ("a@=1,b@c@d=2", "a@=1,b@c@d=2"), ("a=1,B=2", None), ("a=1,b=", None)],
)
def test_state_follows_the_second_levels_grammar(passed_on, given, kept):
    assert passed_on(("traceparent", PARENT), ("tracestate", given)).get("tracestate") == kept


def test_two_parents_start_a_new_trace(passed_on):
    carrier = passed_on(("traceparent", PARENT.replace("b7", "c7")), ("traceparent", PARENT))
    assert TRACE not in carrier["traceparent"]


def test_unknown_flags_are_cleared(passed_on):
    assert passed_on(("traceparent", PARENT[:-2] + "ff"))["traceparent"].endswith("-03")


def test_baggage_is_current_within_the_span_and_is_not_recorded(recorded):
    turn = agent_trace.interaction(parent={"baggage": "tenant=acme"}).start()
    with turn.use(), agent_trace.tool("bash"):
        assert baggage.get_baggage("tenant") == "acme"
        assert b"acme" not in bytes.fromhex(turn.suspend())
    turn.end()
    assert baggage.get_baggage("tenant") is None
    assert "acme" not in repr(recorded.spans)


def test_a_child_gets_the_current_baggage(monkeypatch):
    monkeypatch.setenv("BAGGAGE", "tenant=old")
    with capture(), agent_trace.interaction():
        assert baggage.get_baggage("tenant") == "old"
        for changed, expected in (
            (baggage.set_baggage("tenant", "new"), "tenant=new"),
            (baggage.clear(), None),
        ):
            token = context.attach(changed)
            assert agent_trace.child_env().get("BAGGAGE") == expected
            context.detach(token)


@pytest.mark.parametrize(
    ("chosen", "fields", "variables", "joins"),
    [
        ("b3", ["b3"], ["B3", "TRACEPARENT"], True),
        ("tracecontext", ["traceparent"], ["TRACEPARENT"], False),
        ("none", [], [], False),
        ("unheard-of", ["baggage", "traceparent"], ["BAGGAGE", "TRACEPARENT"], False),
    ],
)
def test_the_chosen_propagators_are_used(tmp_path, chosen, fields, variables, joins):
    pytest.importorskip("opentelemetry.propagators.b3")
    source = f"""
        parent = {{"b3": "{TRACE}-b7ad6b7169203331-1", "baggage": "tenant=acme"}}
        with agent_trace.interaction(parent=parent) as root:
            both = agent_trace.carrier(), agent_trace.child_env({{}})
        added = [sorted(key for key in keys if "otel" not in key.lower()) for keys in both]
        report(trace=root.trace_id, added=added)
        """
    facts = reported(harness(tmp_path, source), {"OTEL_PROPAGATORS": chosen})
    assert (facts["added"], facts["trace"] == TRACE) == ([fields, variables], joins)
