"""Each provider's real SDK, unchanged, under `instrument()`."""

import asyncio
import json

import pytest

import agent_otel
from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.testing import capture
from support import sdks, wire
from support.models import usage_of
from support.sdks import HELLO, SDKS, chunks_of, settled

pytestmark = [
    pytest.mark.usefixtures("instrumented"),
    pytest.mark.filterwarnings("ignore:::pydantic", "ignore:::litellm", "ignore:::google.genai"),
]
PROVIDERS = {
    "gemini": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "litellm to openai": "openai",
    "litellm to anthropic": "anthropic",
    "litellm with no stream_options": "anthropic",
}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def ask(server, sdk, is_async=False, stream=False):
    async def send():
        request = SDKS[sdk][0](server.url, is_async, stream)  # It keeps the client open.
        reply = await settled(request())
        return await chunks_of(reply, is_async) if stream else reply

    return asyncio.run(send())


def reported(span):
    return {field: count for field, count in usage_of(span.attributes).items() if count}


def assert_counts(span, server):
    found = reported(span)
    assert {"input_tokens", "output_tokens"} <= found.keys()
    assert found == {field: server.totals[field] or found[field] for field in found}


@either_way
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("sdk", SDKS)
def test_a_call_is_one_span_with_its_tokens_and_the_tools_it_asked_for(
    server, recorded, sdk, is_async, stream
):
    if is_async and sdk == "bedrock":
        pytest.skip("boto3 has no async client")
    server.script.append(wire.Answer(tools=[("one", {"a": 1}), ("two", {"b": 2})]))

    ask(server, sdk, is_async, stream)

    (span,) = recorded.spans
    assert_counts(span, server)
    assert span.attributes[names.PROVIDER] == PROVIDERS.get(sdk, sdk.split()[0])
    assert span.attributes[names.TOOL_CALLS_REQUESTED] == 2
    assert span.attributes.get(names.REQUEST_STREAM, False) is stream
    assert span.content is None and "Hello" not in repr(span)


@either_way
@pytest.mark.parametrize("sdk", SDKS)
def test_beneath_a_model_block_the_call_fills_that_span_even_if_it_is_recorded_too(
    server, recorded, sdk, stream
):
    with agent_trace.interaction(), agent_trace.model("mine") as call:
        request = SDKS[sdk][0](server.url, False, stream)
        reply = request()
        asyncio.run(chunks_of(call.stream(reply), False)) if stream else call.record(reply)

    span, turn = recorded.spans
    assert span.name.endswith(" mine")
    assert_counts(span, server)
    assert turn.attributes[names.TOTALS["model_calls"]] == 1


@either_way
@pytest.mark.parametrize("sdk", SDKS)
def test_with_content_on_a_span_has_what_was_sent_and_answered(server, sdk, stream):
    server.script.append(wire.Answer(tools=[("find", {"what": "keys", "password": "hunter2"})]))

    with capture(content="local") as recorded:
        ask(server, sdk, stream=stream)

    content = {key: json.loads(value) for key, value in recorded.one("model").content.items()}
    assert content[names.INPUT_MESSAGES] == [
        {"role": "user", "parts": [{"type": "text", "content": "Hello"}]}
    ]
    text, call = content[names.OUTPUT_MESSAGES][0]["parts"]
    assert text == {"type": "text", "content": "Hello, world"}
    assert (call["type"], call["name"]) == ("tool_call", "find")
    assert call["arguments"] == {"what": "keys", "password": "[redacted]"}


def test_requests_in_one_block_add_up_though_they_have_no_id(server, recorded):
    with agent_trace.model() as call:
        ask(server, "ollama")
        call.record(ask(server, "ollama"))

    assert_counts(recorded.one("model"), server)


def test_two_requests_are_two_calls_though_a_server_gives_them_one_id(
    server, recorded, monkeypatch
):
    monkeypatch.setattr(server, "answer", lambda shape: wire.Answer())
    with agent_trace.interaction():
        ask(server, "openai chat")
        ask(server, "openai chat")

    assert recorded.one("interaction").attributes[names.TOTALS["output_tokens"]] == 200


@pytest.mark.parametrize("how", ["record", "usage"])
def test_a_call_that_the_harness_states_afterwards_counts_once(server, recorded, how):
    with agent_trace.interaction():
        reply = ask(server, "openai chat")
        with agent_trace.model() as call:
            used = reply.usage
            call.record(reply) if how == "record" else call.usage(
                used.prompt_tokens, used.completion_tokens
            )

    totals = recorded.one("interaction").attributes
    assert totals[names.TOTALS["model_calls"]] == 1
    assert totals[names.TOTALS["input_tokens"]] == used.prompt_tokens


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_the_sdks_own_retries_are_counted_and_its_failure_is_the_spans(server, recorded, sdk):
    api, request = (sdks.openai_chat if sdk == "openai" else sdks.anthropic_messages)(server.url)
    api._client.max_retries = 2
    server.faults += [503, 429]
    api.create(**request)
    server.faults += [429] * 3
    with pytest.raises(Exception, match="429"):
        api.create(**request)

    recovered, failed = (span.attributes for span in recorded.spans)
    assert (recovered[names.RETRIES], names.ERROR_TYPE in recovered) == (2, False)
    assert (failed[names.RETRIES], failed[names.ERROR_CLASS]) == (2, "rate_limit")


@pytest.mark.parametrize("form", ["with_raw_response", "with_streaming_response"])
def test_without_the_hook_a_raw_response_tells_of_retries(server, recorded, form):
    agent_otel.uninstrument()
    api, request = sdks.openai_chat(server.url)
    api._client.max_retries = 2
    server.faults += [503, 429]
    with agent_trace.model() as call:
        if form == "with_raw_response":
            call.record(api.with_raw_response.create(**request))
        else:
            with call.stream(api.with_streaming_response.create(**request)) as response:
                response.parse()

    assert recorded.one("model").attributes[names.RETRIES] == 2


def test_a_failure_that_the_block_catches_is_its_own_unless_a_retry_succeeds(server, recorded):
    for attempts in (1, 2):
        server.faults.append(500)
        with agent_trace.model():
            with pytest.raises(Exception, match="500"):
                ask(server, "openai chat")
            if attempts == 2:
                ask(server, "openai chat")

    failed, recovered = (span.attributes for span in recorded.spans)
    assert failed[names.ERROR_CLASS] == "unavailable"
    assert (recovered[names.RETRIES], names.ERROR_TYPE in recovered) == (1, False)


@either_way
@pytest.mark.parametrize("form", ["with_raw_response", "with_streaming_response", "helper"])
@pytest.mark.parametrize("sdk", ["openai_chat", "openai_responses", "anthropic_messages"])
def test_raw_responses_and_helpers_are_seen(server, recorded, sdk, form, stream):
    api, request = getattr(sdks, sdk)(server.url)
    more = sdks.WITH_USAGE if sdk == "openai_chat" else sdks.STREAM
    if form == "helper" and stream:
        with api.stream(**request, **{k: v for k, v in more.items() if k != "stream"}) as events:
            events.until_done()
    elif form == "helper":
        api.parse(**request)
    elif form == "with_raw_response":
        reply = api.with_raw_response.create(**request, **more if stream else {}).parse()
        assert list(reply) if stream else reply.id
    else:
        with api.with_streaming_response.create(**request, **more if stream else {}) as raw:
            assert list(raw.parse()) if stream else raw.parse().id

    assert_counts(recorded.one("model"), server)


def test_a_stream_that_is_left_half_read_does_not_hold_up_its_turn(server, recorded):
    api, request = sdks.anthropic_messages(server.url)
    with agent_trace.interaction():
        stream = api.create(**request, stream=True)
        next(stream)

    assert recorded.outline() == ["interaction", "  chat asked-for in=10007"]


@either_way
@pytest.mark.parametrize(
    ("kind", "provider"),
    [("AnthropicBedrock", "aws.bedrock"), ("AnthropicVertex", "gcp.vertex_ai")],
)
def test_anthropic_on_a_cloud_has_that_provider(server, recorded, kind, provider, stream):
    keys = {"region": "r", "project_id": "p", "access_token": "made-up"}
    keys = {"aws_region": "us-east-1"} if "Bedrock" in kind else keys
    client = getattr(pytest.importorskip("anthropic"), kind)(base_url=server.url, **keys)

    assert list(client.messages.create(model="m", max_tokens=9, messages=HELLO, stream=stream))

    span = recorded.one("chat m")
    assert_counts(span, server)
    assert span.attributes[names.PROVIDER] == provider


@pytest.mark.parametrize(
    ("address", "provider"),
    [
        ("https://openrouter.ai/api/v1", "openrouter"),
        ("https://api.x.ai/v1", "x_ai"),
        ("https://api.fax.ai/v1", "openai"),
        ("http://127.0.0.1:11434/v1", "ollama"),
        ("azure", "azure.ai.openai"),
    ],
)
def test_the_provider_is_taken_from_the_client(recorded, address, provider):
    openai, httpx = pytest.importorskip("openai"), pytest.importorskip("httpx2")
    reply = httpx.MockTransport(lambda _: httpx.Response(200, json=wire.chat(wire.Answer())))
    common = {"api_key": "made-up", "http_client": httpx.Client(transport=reply)}
    client = (
        openai.AzureOpenAI(azure_endpoint="https://gateway.test", api_version="1", **common)
        if address == "azure"
        else openai.OpenAI(base_url=address, **common)
    )

    client.chat.completions.create(model="m", messages=HELLO)

    assert recorded.one("chat m").attributes[names.PROVIDER] == provider


def test_embeddings_are_named_so_and_stay_out_of_a_chats_span(server, recorded):
    with agent_trace.model("chatty"):
        sdks.openai_client(server.url, False).embeddings.create(model="small", input="Hello")
    pytest.importorskip("ollama").Client(host=server.url).embed("local", "Hello")
    litellm = pytest.importorskip("litellm")
    litellm.embedding("openai/other", ["Hello"], api_base=server.url, api_key="made-up")

    inputs = [(span.name, reported(span).get("input_tokens")) for span in recorded.spans]
    assert inputs == [
        ("embeddings small", 10007),
        ("chat chatty", None),
        ("embeddings local", 10014),
        ("embeddings other", 10021),
    ]


@either_way
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_geminis_interactions(server, recorded, is_async, stream):
    genai = pytest.importorskip("google.genai")

    async def send():
        client = genai.Client(api_key="made-up", http_options={"base_url": server.url})
        api = (client.aio if is_async else client).interactions
        reply = await settled(api.create(model="m", input="Hello", stream=stream))
        return await chunks_of(reply, is_async) if stream else reply

    assert asyncio.run(send())
    assert_counts(recorded.one("model"), server)


@either_way
def test_bedrocks_invoke_model_leaves_the_body_to_its_caller(server, recorded, stream):
    client = pytest.importorskip("boto3").client(
        "bedrock-runtime", "us-east-1", endpoint_url=server.url
    )
    send = client.invoke_model_with_response_stream if stream else client.invoke_model

    body = send(modelId="m", body=json.dumps({"messages": HELLO}))["body"]

    assert len(list(body)) > 3 if stream else json.load(body)["type"] == "message"
    span = recorded.one("model")
    assert_counts(span, server)
    assert (names.TOOL_CALLS_HIDDEN in span.attributes) is not stream


def test_clients_and_functions_from_before_are_traced_until_that_is_undone(server, recorded):
    agent_otel.uninstrument()
    api, request = sdks.openai_chat(server.url)
    raw = api.with_raw_response
    globals()["completion"] = original = pytest.importorskip("litellm").completion

    def call_both():
        raw.create(**request)
        globals()["completion"]("anthropic/m", HELLO, api_base=server.url, api_key="made-up")

    agent_otel.instrument()
    agent_otel.instrument("OpenAI")
    call_both()
    agent_otel.uninstrument()
    call_both()

    assert len(recorded.spans) == 2
    assert globals().pop("completion") is original


@pytest.mark.parametrize("sdk", SDKS)
def test_the_request_is_the_same_as_without_us(server, recorded, sdk):
    with agent_trace.interaction():
        ask(server, sdk, stream=True)
    agent_otel.uninstrument()
    ask(server, sdk, stream=True)

    (headers, traced), (usual_headers, usual) = server.requests
    assert (traced, headers.keys()) == (usual, usual_headers.keys())
