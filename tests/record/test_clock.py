"""Setting the wall clock changes no duration."""

import time

import pytest

from agent_otel import agent_trace
from support.delivery import harness
from support.processes import run

HOUR = 3600 * 10**9


@pytest.mark.parametrize("step", [-HOUR, HOUR])
def test_a_turn_keeps_its_own_time_and_the_next_follows_the_clock(recorded, monkeypatch, step):
    real = time.time_ns
    with agent_trace.interaction(agent="first"), agent_trace.model("m") as call:
        time.sleep(0.05)
        monkeypatch.setattr(time, "time_ns", lambda: real() + step)
        call.event("later")
        list(call.stream([{"object": "chat.completion.chunk", "choices": []}]))
        with agent_trace.interaction(agent="nested"):
            pass
    with agent_trace.interaction(agent="second"):
        pass

    model, first = recorded.one("model"), recorded.one("interaction first")
    moments = [model.events[0].time, recorded.one("interaction nested").start, model.end, first.end]
    assert moments == sorted(moments)
    assert 0.04 < (moments[0] - first.start) / 1e9 < (first.end - first.start) / 1e9 < 60
    assert 0.04 < model.attributes["gen_ai.response.time_to_first_chunk"] < 60
    assert abs(recorded.one("interaction second").start - time.time_ns()) < HOUR / 60


def test_another_librarys_span_keeps_the_turns_time(tmp_path, collector):
    source = f"""
        real, step = time.time_ns, 0
        time.time_ns = lambda: real() + step
        from opentelemetry import trace
        agent_otel.configure()
        with agent_trace.interaction(), trace.get_tracer("library").start_as_current_span("call"):
            time.sleep(0.05)
            step = -{HOUR}
        """
    run(harness(tmp_path, source), collector.env())
    assert [0.04 < (span["end"] - span["start"]) / 1e9 < 60 for span in collector.spans] == [
        True
    ] * 2
