import dataclasses
import json
import warnings

import pytest

from agent_otel import agent_trace
from agent_otel.testing import capture
from support.collector import Collector
from support.processes import run, script


class Hostile:
    def _refuse(self, *_):
        raise RuntimeError("a method of the harness's object was called")

    __repr__ = __str__ = __len__ = __bool__ = __eq__ = __getattr__ = _refuse
    __hash__ = object.__hash__


def cyclic():
    value = {}
    value.update(a=value, b=value, c=[value] * 50)
    return value


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value, value]
    return value


VALUES = {
    "surrogate": lambda: "a\ud800b",
    "nan": lambda: float("nan"),
    "2**64": lambda: 2**64,
    "huge integer": lambda: 10**10000,
    "cyclic": cyclic,
    "deep and shared": lambda: nested(5000),
    "huge text": lambda: "x" * 20_000_000,
    "huge list": lambda: [0] * 5_000_000,
    "bytes": lambda: b"\xff" * 10,
    "odd keys": lambda: {1: 2, None: 3, "\ud800": 4, (1,): 5},
    "hostile": Hostile,
}


@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_any_value_is_recorded_in_bounded_form(make):
    value = make()
    with (
        capture(content="local") as recorded,
        agent_trace.interaction(value, value, prompt=value, config={"k": value}) as turn,
        agent_trace.tool(value, value, {"k": value}, keep=["k"]) as tool,
    ):
        tool.annotate(k=value)
        tool.event(value, k=value)
        tool.result(value, summary={"k": value})
        tool.coverage(value, value)
        tool.fail(value, attribution=value)
        turn.outcome("failed", reason=value)

    assert len(recorded.spans) == 2 and len(repr(recorded.spans)) < 150_000
    assert {"k", "agent_otel.tool.argument.k"} <= recorded.one("tool").attributes.keys()


def test_repaired_values_reach_the_collector(tmp_path):
    source = """
        import time
        with agent_trace.interaction():
            values = {"text": "a\\ud800", "big": 2**64, "nan": float("nan")}
            values["long"] = "x" * 5_000_000
            agent_trace.step("a\\ud800", attributes=values).start().end()
            agent_trace.step(7).start(at=float(time.time_ns())).end()
        """
    with Collector("grpc") as collector:
        assert run(script(tmp_path, source), env=collector.env()).stderr == ""

    odd, seven, _ = collector.accepted("traces")
    assert (odd["name"], seven["name"]) == ("step a\ufffd", "step 7")
    attributes = odd["attributes"]
    assert [attributes[key] for key in ("text", "big", "nan")] == ["a\ufffd", str(2**64), "nan"]
    assert attributes["long"].endswith("[shortened]") and attributes["agent_otel.shortened"]


def test_our_attributes_survive_the_limit_whenever_they_are_set(recorded):
    with agent_trace.interaction("p"), agent_trace.model("m") as call:
        call.annotate(**{f"extra.{n}": n for n in range(201)})
        call.usage(input_tokens=7)
        call.span.set_attribute("gen_ai.usage.output_tokens", 3)

    span = recorded.one("model")
    kept = [key for key in span.attributes if key.startswith("extra.")]
    assert recorded.outline()[1] == "  chat m in=7 out=3" and span.attributes["prompt.id"] == "p"
    assert len(span.attributes) == 128 and len(kept) + span.dropped_attributes == 201


def test_decisions_and_errors_survive_the_event_limit(recorded):
    with pytest.raises(OSError), agent_trace.step("busy") as step:
        step.event("decision")
        for _ in range(200):
            step.event("tick")
        step.event("tool_decision")
        raise OSError

    (span,) = recorded.spans
    assert [e.name for e in span.events if e.name != "tick"] == [
        "decision",
        "tool_decision",
        "exception",
    ]
    assert len(span.events) + span.dropped_events == 203


def test_recording_a_value_has_no_side_effects():
    class Request:
        async def json(self):
            raise AssertionError

    @dataclasses.dataclass
    class Message:
        text: str
        image: bytes

    rows = iter([1, 2])
    with warnings.catch_warnings(), capture(content="local") as recorded:
        warnings.simplefilter("error")
        agent_trace.tool("t")(lambda request, rows, message: None)(
            Request(), rows, Message("hi", b"\x89PNG")
        )

    assert list(rows) == [1, 2]
    assert json.loads(recorded.spans[0].content["gen_ai.tool.call.arguments"]) == {
        "request": "<Request>",
        "rows": "<list_iterator>",
        "message": {"text": "hi", "image": "<bytes[4]>"},
    }


@pytest.mark.parametrize("limit", [20, 200, 3000])
def test_shortened_content_fits_and_is_still_json(monkeypatch, limit):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", str(limit))
    messages = [{"role": "user", "content": 'say "hi"\n' * 90}] * 40
    with capture(content="export") as recorded:
        for prompt in (messages, json.dumps(messages)):
            agent_trace.interaction(prompt=prompt).start().end()

    for span in recorded.spans:
        text = span.content["agent_otel.prompt.text"]
        assert len(text) <= limit and "[shortened]" in text and json.loads(text)


def test_health_does_not_raise(tmp_path):
    source = """
        from agent_otel.export.pipeline import Pipeline
        Pipeline.health = lambda self: 1 / 0
        assert "ZeroDivisionError" in agent_trace.health().last_error
        """
    run(script(tmp_path, source))
