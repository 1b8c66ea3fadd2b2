"""What particular services and frameworks say, or leave out, in a response."""

import json
from types import SimpleNamespace

import pytest

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.privacy.cleaner import CONTENT_LENGTH
from agent_otel.testing import capture
from support.models import usage_of

BASIC = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
CHUNK = {"id": "c", "object": "chat.completion.chunk"}
LAST = [{"index": 0, "delta": {}, "finish_reason": "stop"}]


def attributes(*responses, name="m", **common):
    with capture() as recorded, agent_trace.model(name, **common) as call:
        for response in responses:
            call.record(response)
    return {**recorded.one("model").attributes, "name": recorded.one("model").name}


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.51),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 37756000}, 0.0037756),
    ],
)
def test_the_cost_is_what_was_spent(usage, cost):
    assert attributes({"choices": [], "usage": BASIC | usage}).get(names.COST) == cost


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"total_tokens": 125}, (20, 105, 100)),
        (
            {"total_tokens": 125, "completion_tokens_details": {"reasoning_tokens": 100}},
            (20, 105, 100),
        ),
        ({"total_tokens": 125, "prompt_tokens_details": {"cached_tokens": 100}}, (120, 5, None)),
        ({"total_tokens": 0}, (20, 5, None)),
    ],
)
def test_what_only_the_total_shows_is_counted(usage, counts):
    found = usage_of(attributes({"choices": [], "usage": BASIC | usage}))
    assert tuple(map(found.get, ("input_tokens", "output_tokens", "reasoning_tokens"))) == counts


@pytest.mark.parametrize(
    "last",
    [
        {**CHUNK, "choices": LAST, "x_groq": {"usage": BASIC}},
        {"data": {**CHUNK, "choices": LAST, "usage": BASIC}},
    ],
    ids=["groq", "mistral"],
)
def test_a_streams_usage_is_found_where_the_service_puts_it(last):
    assert usage_of(attributes(last)) == {"input_tokens": 20, "output_tokens": 5}


@pytest.mark.parametrize(("code", "kind"), [("server_error", "unavailable"), (429, "rate_limit")])
def test_an_error_after_the_stream_has_begun_fails_the_call(code, kind):
    first = {**CHUNK, "choices": [{"index": 0, "delta": {"content": "Hel"}}]}
    found = attributes(
        first, {**CHUNK, "error": {"code": code, "message": "private"}, "choices": []}
    )
    assert (found[names.ERROR_TYPE], found[names.ERROR_CLASS]) == (str(code), kind)


@pytest.mark.parametrize(
    ("responses", "common"),
    [
        ([{"object": "list", "data": [], "usage": BASIC}], {}),
        ([], {"attributes": {names.OPERATION: "embeddings"}}),
    ],
)
def test_embeddings_are_no_chat(responses, common):
    found = attributes(*responses, **common)
    assert (found["name"], found[names.OPERATION]) == ("embeddings m", "embeddings")


def test_a_langchain_message_is_read_whole():
    about = {
        "id": "msg_1",
        "model_name": "claude",
        "model_provider": "bedrock",
        "stop_reason": "tool_use",
    }
    cache = {"priority_cache_read": 7, "cache_creation": 0, "ephemeral_1h_input_tokens": 3}
    usage = {"input_tokens": 20, "output_tokens": 5, "input_token_details": cache}
    message = SimpleNamespace(
        type="ai",
        id="lc_run-1",
        response_metadata=about,
        usage_metadata=usage,
        tool_calls=[{"name": "a"}],
    )

    for given in (message, SimpleNamespace(generations=[[SimpleNamespace(message=message)] * 2])):
        found = attributes(given, name=None)
        assert usage_of(found) == {
            "input_tokens": 20,
            "output_tokens": 5,
            "cache_read_tokens": 7,
            "cache_write_tokens": 3,
        }
        keys = (
            "name",
            names.RESPONSE_ID,
            names.PROVIDER,
            names.CACHE_WRITE_1H,
            names.TOOL_CALLS_REQUESTED,
        )
        assert [found[key] for key in keys] == ["chat claude", "msg_1", "aws.bedrock", 3, 1]


def sent(messages, instructions=None):
    with capture(content="local") as recorded, agent_trace.model() as call:
        call.input(messages, instructions)
    return recorded.one("model")


ASKED = {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"what": "keys"}}
FOUND = {"type": "tool_call_response", "id": "c1", "response": "here"}
HISTORIES = {
    "chat": [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [
                {
                    "id": "c1",
                    "type": "function",
                    "function": {"name": "find", "arguments": '{"what": "keys"}'},
                }
            ],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "here"},
    ],
    "responses": [
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"what": "keys"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "here"},
    ],
    "messages": [
        {
            "role": "assistant",
            "content": [
                {"type": "tool_use", "id": "c1", "name": "find", "input": {"what": "keys"}}
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "here"}],
        },
    ],
    "gemini": [
        {
            "role": "model",
            "parts": [{"function_call": {"id": "c1", "name": "find", "args": {"what": "keys"}}}],
        },
        {"role": "user", "parts": [{"function_response": {"id": "c1", "response": "here"}}]},
    ],
    "converse": [
        {
            "role": "assistant",
            "content": [
                {"toolUse": {"toolUseId": "c1", "name": "find", "input": {"what": "keys"}}}
            ],
        },
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": "here"}}]},
    ],
}


@pytest.mark.parametrize("shape", HISTORIES)
def test_a_history_of_any_shape_has_the_conventions_parts(shape):
    content = sent(HISTORIES[shape], "Be brief").content

    asked, found = json.loads(content[names.INPUT_MESSAGES])
    assert (asked, found["parts"]) == ({"role": "assistant", "parts": [ASKED]}, [FOUND])
    assert json.loads(content[names.SYSTEM_INSTRUCTIONS]) == [
        {"type": "text", "content": "Be brief"}
    ]


def test_of_a_long_history_the_end_and_the_instructions_are_kept_and_no_media():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    history = [{"role": "system", "content": "Be brief"}]
    history += [{"role": "user", "content": f"{number} " * 9000} for number in range(2000)]
    history.append({"role": "user", "content": [image, {"type": "text", "text": "And this?"}]})

    span = sent(history)

    kept = json.loads(span.content[names.INPUT_MESSAGES])
    assert kept[-1]["parts"] == [{"type": "image_url"}, {"type": "text", "content": "And this?"}]
    assert len(kept) + span.attributes[names.MESSAGES_OMITTED] == len(history)
    assert len(span.content[names.INPUT_MESSAGES]) <= CONTENT_LENGTH
    assert "Be brief" in span.content[names.SYSTEM_INSTRUCTIONS]


@pytest.mark.parametrize(("stated", "answer"), [(None, "The reply"), ("Mine", "Mine")])
def test_a_turns_answer_is_its_last_reply_unless_it_states_one(stated, answer):
    reply = {"choices": [{"message": {"content": "The reply"}}]}
    with capture(content="local") as recorded, agent_trace.interaction() as turn:
        turn.answer(stated)
        with agent_trace.model() as call:
            call.record(reply)
        with agent_trace.evaluation("judge"), agent_trace.model() as call:
            call.record({"choices": [{"message": {"content": "A verdict"}}]})

    (message,) = json.loads(recorded.one("interaction").content[names.OUTPUT_MESSAGES])
    assert message["parts"] == [{"type": "text", "content": answer}]
