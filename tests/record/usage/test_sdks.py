"""Each provider's real SDK against a loopback server, whose own account is the right answer."""

import asyncio
import json
from functools import partial

import pytest

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.testing import capture
from support import wire
from support.models import usage_of
from support.sdks import (
    HELLO,
    SDKS,
    STREAM,
    anthropic_messages,
    chunks_of,
    litellm,
    openai_chat,
    openai_responses,
    settled,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:::pydantic", "ignore:::litellm", "ignore:::google.genai._api_client"
)


async def in_a_block(send, is_async, stream):
    with agent_trace.model("asked-for") as call:
        reply = await settled(send())
        if stream:
            assert len(await chunks_of(call.stream(reply), is_async)) >= 3
        else:
            assert call.record(reply) is reply


async def decorated(send, is_async, stream):
    reply = await settled(agent_trace.model("asked-for")(lambda: send())())
    if stream:
        assert len(await chunks_of(reply, is_async)) >= 3


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("sdk", "is_async"),
    [(sdk, flag) for sdk in SDKS for flag in (False, True) if (sdk, flag) != ("bedrock", True)],
)
def test_totals_equal_the_servers_own(server, sdk, is_async, stream):
    request, finish_reason = SDKS[sdk]

    async def turn():
        with agent_trace.interaction():
            await in_a_block(request(server.url, is_async, stream), is_async, stream)
            await decorated(request(server.url, is_async, stream), is_async, stream)

    with capture(content="local") as recorded:
        asyncio.run(turn())

    totals = recorded.one("interaction").attributes
    assert usage_of(totals, names.TOTALS) == dict(server.totals)
    assert totals[names.TOTALS["model_calls"]] == 2
    for span, answer in zip(recorded.all("model"), server.answers, strict=True):
        attributes = span.attributes
        assert span.name == "chat asked-for"
        assert usage_of(attributes)["input_tokens"] == answer.input
        assert attributes[names.FINISH_REASONS] == [finish_reason]
        assert attributes.get(names.REQUEST_STREAM, False) is stream
        assert (names.TIME_TO_FIRST_CHUNK in attributes) is stream
        (message,) = json.loads(span.content[names.OUTPUT_MESSAGES])
        assert message["parts"] == [{"type": "text", "content": answer.text}]
        if not sdk.startswith("litellm"):  # It gives ids and names of its own.
            assert sdk == "ollama" or attributes[names.RESPONSE_ID].endswith(answer.id)
            assert sdk == "bedrock" or attributes[names.RESPONSE_MODEL] == answer.model


def iterate(stream):
    assert list(stream)


def read_text(stream):
    assert "".join(stream.text_stream) == "Hello, world"


def read_text_then_finish(stream):
    assert next(stream.text_stream) == "Hello"
    assert stream.get_final_text() == "Hello, world"


HELPERS = [
    (anthropic_messages, iterate),
    (anthropic_messages, read_text),
    (anthropic_messages, read_text_then_finish),
    (anthropic_messages, lambda stream: stream.get_final_message()),
    (openai_responses, iterate),
    (openai_responses, lambda stream: stream.get_final_response()),
    (openai_responses, lambda stream: stream.until_done().get_final_response()),
    (openai_chat, iterate),
    (openai_chat, lambda stream: stream.get_final_completion()),
]


def manager(resource, server, is_async=False):
    api, arguments = resource(server.url, is_async)
    usage = {"stream_options": {"include_usage": True}} if resource is openai_chat else {}
    return api.stream(**arguments, **usage)


def assert_counted(recorded, server):
    attributes = recorded.one("model").attributes
    assert usage_of(attributes) == dict(server.totals)
    return attributes


@pytest.mark.parametrize(("resource", "read"), HELPERS)
@pytest.mark.parametrize("wrapped", ["the manager", "its stream", "by a decorator"])
def test_stream_helpers(server, recorded, resource, read, wrapped):
    if wrapped == "the manager":
        with agent_trace.model("m") as call, call.stream(manager(resource, server)) as stream:
            read(stream)
    elif wrapped == "its stream":
        with agent_trace.model("m") as call, manager(resource, server) as stream:
            read(call.stream(stream))
    else:
        with agent_trace.model("m")(manager)(resource, server) as stream:
            read(stream)

    assert assert_counted(recorded, server)[names.TIME_TO_FIRST_CHUNK] > 0


async def read_text_async(stream):
    assert "".join([text async for text in stream.text_stream]) == "Hello, world"


@pytest.mark.parametrize(
    ("resource", "read"),
    [
        (anthropic_messages, read_text_async),
        (anthropic_messages, lambda stream: stream.get_final_message()),
        (openai_responses, lambda stream: stream.get_final_response()),
        (openai_chat, lambda stream: stream.get_final_completion()),
        (openai_chat, partial(chunks_of, is_async=True)),
    ],
)
def test_async_stream_helpers(server, recorded, resource, read):
    async def ask():
        opened = manager(resource, server, is_async=True)
        async with agent_trace.model("m") as call, call.stream(opened) as stream:
            await read(stream)

    asyncio.run(ask())
    assert assert_counted(recorded, server)[names.TIME_TO_FIRST_CHUNK] > 0


def test_a_final_message_recorded_after_its_stream_counts_once(server, recorded):
    with agent_trace.model("m") as call, call.stream(manager(anthropic_messages, server)) as stream:
        read_text(stream)
        call.record(stream.get_final_message())

    assert_counted(recorded, server)


def test_text_that_is_abandoned_keeps_the_input_and_not_the_placeholder(server, recorded):
    with agent_trace.model("m") as call, call.stream(manager(anthropic_messages, server)) as stream:
        next(stream.text_stream)

    assert recorded.outline() == [f"chat m in={server.answers[0].input}"]


@pytest.mark.parametrize("resource", [anthropic_messages, openai_responses])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("wrapper", ["with_raw_response", "with_streaming_response"])
def test_raw_responses(server, recorded, resource, stream, is_async, wrapper):
    async def read(raw):
        assert raw.status_code == 200
        reply = await settled(raw.parse())
        assert await chunks_of(reply, is_async) if stream else reply.model == "model-2027"

    async def ask():
        api, arguments = resource(server.url, is_async)
        with agent_trace.model("m") as call:
            raw = call.record(
                await settled(getattr(api, wrapper).create(**arguments, stream=stream))
            )
            if wrapper == "with_raw_response":
                await read(raw)
            elif is_async:
                async with raw as opened:
                    await read(opened)
            else:
                with raw as opened:
                    await read(opened)

    asyncio.run(ask())
    assert_counted(recorded, server)


def test_a_request_that_is_not_yet_awaited_is_recorded_when_it_is(server, recorded):
    async def ask():
        api, arguments = anthropic_messages(server.url, is_async=True)
        with agent_trace.model("m") as call:
            pending = call.record(api.create(**arguments))
        return await pending

    assert asyncio.run(ask()).content[0].text == "Hello, world"
    assert_counted(recorded, server)


def test_the_stand_in_passes_for_the_sdks_stream(server, recorded):
    api, arguments = openai_chat(server.url)
    real = api.create(**arguments, stream=True)
    with agent_trace.model("m") as call:
        stream = call.stream(real)
        assert isinstance(stream, pytest.importorskip("openai").Stream)
        assert stream.response is real.response
        assert not hasattr(stream, "__aiter__")
        with stream as entered:
            assert entered is stream
            assert next(stream).choices[0].delta.content == "Hello"
        assert real.response.is_closed


def test_a_stream_that_reports_no_usage_has_none(server, recorded):
    api, arguments = openai_chat(server.url)
    with agent_trace.interaction(), agent_trace.model("m") as call:
        list(call.stream(api.create(**arguments, stream=True)))

    assert recorded.outline() == ["interaction", "  chat m"]
    assert usage_of(recorded.one("interaction").attributes, names.TOTALS) == {}


def test_litellms_own_estimate_is_not_taken_for_a_count(server, recorded):
    server.reports_usage = False
    with agent_trace.model("m") as call:
        list(call.stream(litellm("openai/gpt-4o", "/v1", STREAM)(server.url, False, True)()))

    assert recorded.outline() == ["chat m"]


@pytest.mark.parametrize("stream", [False, True])
def test_litellms_cost_and_provider_are_kept(server, recorded, stream):
    sdk = pytest.importorskip("litellm")
    server.script.append(wire.Answer(model="gpt-4o", fresh=1000, cache_read=0, cache_write=0))
    send = litellm("openai/gpt-4o", "/v1")(server.url, False, stream)
    asyncio.run(in_a_block(send, False, stream))

    attributes = recorded.one("model").attributes
    assert attributes[names.COST] == pytest.approx(sum(sdk.cost_per_token("gpt-4o", 1000, 100)))
    assert attributes[names.PROVIDER] == "openai"


def test_a_connection_that_breaks_keeps_what_was_seen_and_fails_the_call(server, recorded):
    server.break_after = 3
    api, arguments = anthropic_messages(server.url)
    with agent_trace.model("m") as call, pytest.raises(Exception, match="onnection") as raised:
        list(call.stream(api.create(**arguments, stream=True)))

    attributes = recorded.one("model").attributes
    assert usage_of(attributes)["input_tokens"] == server.answers[0].input
    assert attributes[names.ERROR_TYPE].endswith(raised.type.__name__)


@pytest.mark.parametrize("stream", [False, True])
def test_the_calls_of_a_tool_runner_add_up(server, recorded, stream):
    sdk = pytest.importorskip("anthropic")

    @sdk.beta_tool
    def ping() -> str:
        """Answer."""
        return "pong"

    server.script.append(wire.Answer(tools=[("ping", {})]))
    runner = sdk.Anthropic(base_url=server.url, api_key="made-up").beta.messages.tool_runner(
        model="m", max_tokens=9, messages=HELLO, tools=[ping], stream=stream
    )
    with agent_trace.model("m") as call:
        assert call.stream(runner).until_done().stop_reason == "end_turn"

    assert len(server.answers) == 2
    assert_counted(recorded, server)
