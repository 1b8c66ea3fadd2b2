"""When the span of a stream ends, and that the stream still behaves as it did."""

import asyncio
import gc
import inspect
import itertools
import threading
import time
import weakref
from collections.abc import AsyncIterable, Iterable

import pytest

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.record.kinds import open_streams
from agent_otel.testing import capture
from support import wire
from support.models import usage_of

ANSWER = wire.Answer()
WHOLE = "chat m in=10007 out=100"
STARTED = "chat m in=10007"


def chunks():
    return wire.messages_chunks(ANSWER)


async def async_chunks():
    for chunk in chunks():
        await asyncio.sleep(0)
        yield chunk


def totals(span):
    return usage_of(span.attributes, names.TOTALS)


def opened(source=chunks):
    with agent_trace.model("m") as call:
        return call.stream(source())


def peeked():
    with agent_trace.model("m") as call:
        stream = call.stream(chunks())
        return itertools.chain([next(stream)], stream)


def test_leaving_the_block_after_one_chunk(recorded):
    with agent_trace.interaction():
        with agent_trace.model("m") as call:
            stream = call.stream(chunks())
            next(stream)
        with agent_trace.step("later"):
            pass

    assert recorded.outline() == ["interaction", f"  {STARTED}", "  step later"]
    assert recorded.one("model").end <= recorded.one("step").start
    assert totals(recorded.one("interaction"))["input_tokens"] == 10_007
    stream.close()
    assert len(recorded.spans) == 3


def test_leaving_the_block_with_no_interaction_around_it(recorded):
    with agent_trace.model("m") as call:
        stream = call.stream(chunks())
        next(stream)

    assert recorded.outline() == [STARTED]


def test_closing_the_stream_after_one_chunk(recorded):
    stream = opened()
    next(stream)
    assert recorded.spans == []
    stream.close()
    assert recorded.outline() == [STARTED]


def test_dropping_the_stream_after_one_chunk(recorded):
    stream = opened()
    next(stream)
    del stream
    assert recorded.outline() == [STARTED]


def test_dropping_a_stream_that_is_in_a_cycle(recorded):
    with agent_trace.interaction():
        cycle = [opened()]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    assert recorded.outline() == ["interaction", f"  {STARTED}"]


@pytest.mark.parametrize("path", ["break", "aclose", "cancel"])
def test_an_async_stream_on_each_path(recorded, caplog, path):
    async def read(stream, got_one):
        async for _ in stream:
            got_one.set()
            if path == "aclose":
                await stream.aclose()
            if path != "cancel":
                break

    async def main():
        got_one = asyncio.Event()
        task = asyncio.create_task(read(opened(async_chunks), got_one))
        await got_one.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert recorded.outline() == [STARTED + " outcome=cancelled" * (path == "cancel")]
    assert not caplog.records


def test_a_stream_read_after_its_turn_was_left_is_in_the_turns_totals(recorded):
    with agent_trace.interaction(), agent_trace.subagent("writer"):
        stream = opened()
    assert recorded.spans == []
    reader = threading.Thread(target=list, args=(stream,))
    reader.start()
    reader.join()

    assert recorded.outline() == ["interaction", "  invoke_agent writer", f"    {WHOLE}"]
    for agent in (recorded.one("interaction"), recorded.one("subagent")):
        assert totals(agent) == wire.expected("messages", ANSWER)
        assert agent.end <= recorded.one("model").end


def test_a_turn_that_fails_does_not_wait_for_a_stream(recorded):
    with pytest.raises(KeyError), agent_trace.interaction():
        stream = opened()
        raise KeyError

    assert recorded.outline() == ["interaction outcome=failed error=KeyError"]
    list(stream)
    assert recorded.outline()[1:] == [f"  {WHOLE}"]


def test_a_stream_that_is_never_read_ends_in_good_order_at_exit():
    with capture() as recorded, agent_trace.interaction():
        stream = opened()

    assert recorded.outline() == ["interaction", "  chat m"]
    assert len(list(stream)) == len(list(chunks()))


def test_a_stream_peeked_at_and_read_later_in_the_turn_is_one_span(recorded):
    with agent_trace.interaction():
        list(peeked())

    assert recorded.outline() == ["interaction", f"  {WHOLE}"]


def test_a_stream_peeked_at_and_read_after_the_turn_is_in_the_turns_totals(recorded):
    with agent_trace.interaction(), agent_trace.subagent("writer"):
        rest = peeked()
    list(rest)

    assert recorded.outline() == ["interaction", "  invoke_agent writer", f"    {WHOLE}"]
    assert totals(recorded.one("interaction")) == wire.expected("messages", ANSWER)


@pytest.mark.parametrize("until", ["a flush", "a while"])
def test_a_turn_waits_for_an_idle_stream_only_so_long_and_no_token_is_lost(
    recorded, monkeypatch, until
):
    monkeypatch.setattr(open_streams, "PATIENCE_SECONDS", 0.05 if until == "a while" else 10)
    with agent_trace.interaction():
        rest = peeked()
    if until == "a flush":
        assert recorded.spans == []
        agent_trace.flush()
    deadline = time.monotonic() + 5
    while len(recorded.spans) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(recorded.spans) == 2
    list(rest)

    assert recorded.outline()[:2] == ["interaction", f"  {STARTED}"]
    assert usage_of(recorded.spans[-1].attributes) == {"output_tokens": 100, "reasoning_tokens": 40}


def test_on_a_serverless_host_a_turn_does_not_wait_for_an_idle_stream():
    with capture(export="sync") as recorded:
        with agent_trace.interaction():
            rest = peeked()
        assert len(recorded.spans) == 2
        del rest


def test_a_stream_that_a_decorated_function_peeks_at_and_returns_is_one_span(recorded):
    @agent_trace.model("m")
    def ask():
        stream = agent_trace.current().stream(chunks())
        return itertools.chain([next(stream)], stream)

    with agent_trace.interaction():
        rest = ask()
    list(rest)

    assert recorded.outline() == ["interaction", f"  {WHOLE}"]


def test_a_handle_ended_early_still_counts_one_call(recorded):
    with agent_trace.interaction():
        call = agent_trace.model("m").start()
        stream = call.stream(chunks())
        call.end()
        list(stream)

    turn = recorded.one("interaction")
    assert totals(turn) == wire.expected("messages", ANSWER)
    assert turn.attributes[names.TOTALS["model_calls"]] == 1


def test_breaking_at_the_last_event_ends_the_span_with_its_block(recorded):
    with agent_trace.interaction():
        with agent_trace.model("m") as call:
            stream = call.stream(chunks())
            next(chunk for chunk in stream if chunk["type"] == "message_stop")
        assert recorded.outline() == [WHOLE]


def breaking():
    yield next(chunks())
    raise ConnectionError


def test_a_stream_that_breaks_keeps_its_usage_and_notes_the_error_once(recorded):
    with pytest.raises(ConnectionError), agent_trace.model("m") as call:
        list(call.stream(breaking()))
    with pytest.raises(ConnectionError):
        list(opened(breaking))

    assert recorded.outline() == [f"{STARTED} outcome=failed error=ConnectionError"] * 2
    assert [len(span.events) for span in recorded.spans] == [1, 1]


def test_a_retry_within_the_block_absorbs_the_error_and_adds_the_tokens(recorded):
    with agent_trace.model("m") as call:
        with pytest.raises(ConnectionError):
            list(call.stream(breaking()))
        list(call.stream(wire.messages_chunks(wire.Answer(id="2"))))

    assert recorded.outline() == ["chat m in=20014 out=100"]


def test_decorated_generators_have_what_they_yield_recorded(recorded):
    @agent_trace.model("m")
    def texts():
        yield "Hello"
        yield wire.messages(ANSWER)

    async def read():
        return [chunk async for chunk in agent_trace.model("m")(async_chunks)()]

    assert next(iter(list(texts()))) == "Hello"
    assert asyncio.run(read()) == list(chunks())
    assert recorded.outline() == [WHOLE, WHOLE]


@pytest.mark.parametrize("value", [None, "text", 3, [1], ("a", 1), {"answer": 1}, object()])
def test_whatever_else_a_decorated_function_returns_is_untouched(recorded, value):
    assert agent_trace.model("m")(lambda: value)() is value
    assert recorded.outline() == ["chat m"]


def test_a_decorated_function_that_gives_no_usage_is_mentioned_once(recorded, caplog):
    @agent_trace.model("silent")
    def silent():
        return "text"

    @agent_trace.model("stated")
    def stated():
        agent_trace.current().usage(input_tokens=1)
        return "text"

    assert [silent(), silent(), stated()] == ["text"] * 3
    (message,) = caplog.messages
    assert "chat silent" in message


def test_a_generator_keeps_its_protocol(recorded):
    def echo():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        return "result"

    def outer():
        return (yield from opened(echo))

    assert inspect.isgenerator(opened(echo))
    assert isinstance(opened(), Iterable) and not isinstance(opened(), AsyncIterable)
    assert not isinstance(opened(async_chunks), Iterable)
    stream = outer()
    assert [next(stream), stream.send("sent"), stream.throw(KeyError())] == [
        "first",
        "sent",
        "caught",
    ]
    with pytest.raises(StopIteration, match="result"):
        next(stream)


def test_time_to_first_chunk_runs_from_the_start_of_the_span(recorded):
    call = agent_trace.model("m").start(at=time.time() - 100)
    list(call.stream(chunks()))
    call.end()

    span = recorded.one("model")
    waited = span.attributes[names.TIME_TO_FIRST_CHUNK]
    assert 100 <= waited <= (span.end - span.start) / 1e9


def test_disabled_or_outside_any_span_the_same_object_comes_back():
    source = chunks()
    with capture(disabled=True), agent_trace.model("m") as call:
        assert call.stream(source) is call.record(source) is source
        assert agent_trace.current().stream(source) is source


def test_a_kept_handle_does_not_keep_the_response(recorded):
    class Reply:
        eval_count = 3

    with agent_trace.model("m") as call:
        reply = weakref.ref(call.record(Reply()))
    gc.collect()

    assert recorded.outline() == ["chat m out=3"]
    assert reply() is None
