"""Responses and chunks as plain data: what each shape says, and what is left out."""

import json
import logging
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.testing import capture
from support import wire
from support.models import usage_of


def recording(*responses, chunks=None, name="m", **options):
    """The model span that records these."""
    with capture(**options) as recorded, agent_trace.model(name) as call:
        for response in responses:
            assert call.record(response) is response
        if chunks is not None:
            chunks = list(chunks)
            assert list(call.stream(iter(chunks))) == chunks
    return recorded.one("model")


def counts(*responses, chunks=None):
    return usage_of(recording(*responses, chunks=chunks).attributes)


def as_objects(data):
    return json.loads(json.dumps(data), object_hook=lambda fields: SimpleNamespace(**fields))


@pytest.mark.parametrize("shape", wire.SHAPES)
@pytest.mark.parametrize("convert", [dict, as_objects])
def test_every_shape_whole_streamed_and_chunk_by_chunk(shape, convert):
    whole, chunks, _ = wire.SHAPES[shape]
    answer = wire.Answer()
    expected = wire.expected(shape, answer)

    assert counts(convert(whole(answer))) == expected
    assert counts(chunks=map(convert, chunks(answer))) == expected
    assert counts(*map(convert, chunks(answer))) == expected


def test_adding_up_usage_over_a_trace_gives_the_true_figure(recorded):
    with agent_trace.interaction():
        with agent_trace.model("m") as call:
            call.record(wire.messages(wire.Answer(id="1", output=30)))
        with agent_trace.subagent("helper"), agent_trace.model("m") as call:
            list(call.stream(wire.chat_chunks(wire.Answer(id="2", output=50))))

    assert sum(usage_of(span.attributes).get("output_tokens", 0) for span in recorded.spans) == 80
    assert recorded.one("interaction").attributes[names.TOTALS["output_tokens"]] == 80
    assert recorded.one("subagent").attributes[names.TOTALS["output_tokens"]] == 50


def test_anthropics_cached_tokens_are_added_to_its_input():
    usage = {
        "input_tokens": 7,
        "cache_read_input_tokens": 9000,
        "cache_creation_input_tokens": 1000,
    }
    assert counts({"usage": usage}) == {
        "input_tokens": 10_007,
        "cache_read_tokens": 9000,
        "cache_write_tokens": 1000,
    }


@pytest.mark.parametrize(
    "cached",
    [
        {"prompt_tokens_details": {"cached_tokens": 17_817}},
        {"prompt_tokens_details": {"cached_tokens": 17_817}, "cache_read_input_tokens": 17_817},
        {"prompt_cache_hit_tokens": 17_817, "prompt_cache_miss_tokens": 86},
    ],
    ids=["openai", "litellm", "deepseek"],
)
def test_openais_cached_tokens_are_a_part_of_its_input(cached):
    usage = {"prompt_tokens": 17_903, **cached}
    assert counts({"usage": usage}) == {"input_tokens": 17_903, "cache_read_tokens": 17_817}


@pytest.mark.parametrize(
    "chunk",
    [
        lambda n: {"type": "message_delta", "delta": {}, "usage": {"output_tokens": n}},
        lambda n: {"id": f"c{n}", "choices": [{"delta": {}}], "usage": {"completion_tokens": n}},
        lambda n: {"id": f"c{n}", "choices": [], "usage": {"completion_tokens": n}},
        lambda n: {"candidates": [], "usageMetadata": {"candidatesTokenCount": n}},
        lambda n: {"usage": {"output_tokens": n}},
    ],
)
def test_running_totals_are_not_added_up(chunk):
    assert counts(chunks=map(chunk, range(1, 101))) == {"output_tokens": 100}


def test_geminis_thoughts_are_not_added_where_its_total_shows_them_inside():
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 50, "thoughtsTokenCount": 20}
    assert counts({"usageMetadata": {**usage, "totalTokenCount": 60}})["output_tokens"] == 50
    assert counts({"usageMetadata": {**usage, "totalTokenCount": 80}})["output_tokens"] == 70


def test_reasoning_is_added_where_a_chat_total_shows_it_outside():
    details = {"completion_tokens_details": {"reasoning_tokens": 20}}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 35, **details}
    assert counts({"usage": usage})["output_tokens"] == 25


def test_anthropics_compaction_is_billed_beside_the_message():
    message = {"type": "message", "input_tokens": 100, "output_tokens": 10}
    compaction = {"type": "compaction", "input_tokens": 5000, "output_tokens": 300}
    usage = {**message, "iterations": [compaction, message]}
    assert counts({"usage": usage}) == {"input_tokens": 5100, "output_tokens": 310}


def test_two_responses_add_up_and_one_recorded_twice_does_not():
    first, second = (wire.chat(wire.Answer(id=n, output=50)) for n in "12")
    assert counts(first, first)["output_tokens"] == 50
    assert counts(first, second, first)["output_tokens"] == 100
    assert counts(first, wire.messages(wire.Answer(output=5)))["output_tokens"] == 55


def test_a_later_usage_call_changes_only_what_it_gives(recorded):
    with agent_trace.model("m") as call:
        stream = call.stream(wire.messages_chunks(wire.Answer()))
        next(stream)
        call.usage(input_tokens=5)
        list(stream)

    assert recorded.outline() == ["chat m in=5 out=100"]


def test_a_reported_cost_is_kept(recorded):
    reply = wire.chat(wire.Answer())
    reply["usage"]["cost"] = 0.0123
    with agent_trace.interaction(), agent_trace.model("m") as call:
        call.record(reply)

    assert recorded.one("model").attributes[names.COST] == 0.0123
    assert recorded.one("interaction").attributes[names.TOTALS["cost_usd"]] == 0.0123


@pytest.mark.parametrize(
    ("response", "provider"),
    [
        (wire.messages(wire.Answer(model="claude-sonnet-4-5")), "anthropic"),
        (wire.messages(wire.Answer(id="bdrk_1", model="claude-sonnet-4-5")), "aws.bedrock"),
        (wire.messages(wire.Answer(model="kimi-k2")), None),
        (wire.chat(wire.Answer(model="gpt-5.5")), None),
        (wire.gemini(wire.Answer()), "gcp.gen_ai"),
        (wire.converse(wire.Answer()), "aws.bedrock"),
        (wire.ollama(wire.Answer()), "ollama"),
    ],
)
def test_the_provider_is_inferred_only_where_it_is_certain(response, provider):
    assert recording(response).attributes.get(names.PROVIDER) == provider


def test_what_the_harness_gave_is_not_replaced(recorded):
    with agent_trace.model("asked-for", provider="gateway") as call:
        call.record(wire.gemini(wire.Answer()))

    assert recorded.one("chat asked-for").attributes[names.PROVIDER] == "gateway"


def test_a_span_with_no_name_takes_the_responses_model():
    span = recording(wire.chat(wire.Answer()), name=None)
    assert span.name == "chat model-2027"
    assert names.REQUEST_MODEL not in span.attributes


@pytest.mark.parametrize(
    ("chunks", "error"),
    [
        (
            [
                {
                    "type": "response.failed",
                    "response": {"status": "failed", "error": {"code": "e1"}},
                }
            ],
            "e1",
        ),
        ([{"type": "message_start"}, {"type": "error", "error": {"type": "e2"}}], "e2"),
    ],
)
def test_a_failure_reported_inside_a_stream_fails_the_call(chunks, error):
    assert recording(chunks=chunks).attributes[names.ERROR_TYPE] == error


@pytest.mark.parametrize("shape", wire.SHAPES)
def test_the_text_is_kept_only_with_content_on_and_then_scrubbed(shape):
    answer = wire.Answer(words=("The key is sk-ant-", "api03-" + "a1B2" * 12))
    chunks = wire.SHAPES[shape][1]

    assert "The key" not in repr(recording(chunks=chunks(answer)))
    kept = recording(chunks=chunks(answer), content="local").content[names.OUTPUT_MESSAGES]
    assert "The key is" in kept
    assert "a1B2" not in kept


def test_a_frameworks_message_is_read_through_to_the_providers_response():
    answer = wire.Answer()
    message = SimpleNamespace(raw=wire.converse(answer), token_usage={"input_tokens": 7})
    chunks = [SimpleNamespace(raw=chunk) for chunk in wire.messages_chunks(answer)]

    assert counts(message) == wire.expected("converse", answer)
    assert counts(chunks=chunks) == wire.expected("messages", answer)


@pytest.mark.parametrize(
    ("key", "whole"), [("usage_metadata", {"type": "ai"}), ("token_usage", {"role": "assistant"})]
)
def test_a_frameworks_chunks_are_increments_and_its_message_is_their_sum(key, whole):
    chunks = [{}, *({key: {"input_tokens": n, "output_tokens": 1}} for n in (9, 0, 0))]
    message = {**whole, key: {"input_tokens": 9, "output_tokens": 3}}

    assert counts(chunks=chunks) == counts(chunks=[*chunks, message]) == message[key]


def test_a_mock_is_read_for_what_was_set_on_it():
    assert counts(MagicMock(usage=MagicMock(input_tokens=3, output_tokens=4))) == {
        "input_tokens": 3,
        "output_tokens": 4,
    }


def test_an_unknown_response_is_returned_and_mentioned_once(caplog):
    class Unheard:
        pass

    with caplog.at_level(logging.WARNING, "agent_otel"):
        assert counts(Unheard(), Unheard()) == {}
    assert len(caplog.messages) == 1
    assert "Unheard" in caplog.messages[0]


def test_a_response_whose_fields_raise_does_not_stop_the_harness():
    class Hostile:
        def __getattr__(self, name):
            raise RuntimeError(name)

    assert usage_of(recording(Hostile(), chunks=[Hostile()], strict=False).attributes) == {}


def paths(data, path=()):
    pairs = data.items() if isinstance(data, dict) else enumerate(data)
    for key, value in pairs:
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from paths(value, (*path, key))


ODD = st.sampled_from([None, True, -1, 2**70, 1.5, float("nan"), "", "x", "\ud800", [], [1], {}])


@given(st.sampled_from(list(wire.SHAPES)), st.data())
def test_any_field_may_hold_anything(shape, data):
    whole, chunks, _ = wire.SHAPES[shape]
    parts = json.loads(json.dumps([*chunks(wire.Answer()), whole(wire.Answer())]))
    *path, last = data.draw(st.sampled_from(list(paths(parts))))
    holder = parts
    for key in path:
        holder = holder[key]
    holder[last] = data.draw(ODD)

    span = recording(parts[-1], chunks=parts[:-1], content="local")
    assert all(type(count) is int and count >= 0 for count in usage_of(span.attributes).values())
