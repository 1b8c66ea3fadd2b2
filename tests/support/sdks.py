"""How each provider's real SDK makes one request of a loopback server."""

import inspect
from functools import partial

import pytest

HELLO = [{"role": "user", "content": "Hello"}]
STREAM = {"stream": True}
WITH_USAGE = {**STREAM, "stream_options": {"include_usage": True}}


def anthropic_messages(url, is_async=False):
    sdk = pytest.importorskip("anthropic")
    kind = sdk.AsyncAnthropic if is_async else sdk.Anthropic
    client = kind(base_url=url, api_key="made-up", max_retries=0)
    return client.messages, {"model": "asked-for", "max_tokens": 9, "messages": HELLO}


def openai_client(url, is_async):
    sdk = pytest.importorskip("openai")
    kind = sdk.AsyncOpenAI if is_async else sdk.OpenAI
    return kind(base_url=f"{url}/v1", api_key="made-up", max_retries=0)


def openai_chat(url, is_async=False):
    return openai_client(url, is_async).chat.completions, {"model": "asked-for", "messages": HELLO}


def openai_responses(url, is_async=False):
    return openai_client(url, is_async).responses, {"model": "asked-for", "input": "Hello"}


def through_create(resource, streaming):
    def request(url, is_async, stream):
        api, arguments = resource(url, is_async)
        return partial(api.create, **arguments, **(streaming if stream else {}))

    return request


def gemini(url, is_async, stream):
    genai = pytest.importorskip("google.genai")
    client = genai.Client(api_key="made-up", http_options={"base_url": url})

    def send():
        models = (client.aio if is_async else client).models
        method = models.generate_content_stream if stream else models.generate_content
        return method(model="asked-for", contents="Hello")

    return send


def bedrock(url, is_async, stream):
    client = pytest.importorskip("boto3").client("bedrock-runtime", "us-east-1", endpoint_url=url)
    hello = [{"role": "user", "content": [{"text": "Hello"}]}]
    return partial(
        client.converse_stream if stream else client.converse, modelId="m", messages=hello
    )


def ollama(url, is_async, stream):
    sdk = pytest.importorskip("ollama")
    client = (sdk.AsyncClient if is_async else sdk.Client)(host=url)
    return partial(client.chat, "asked-for", HELLO, stream=stream)


def litellm(model, path="", streaming=WITH_USAGE):
    def request(url, is_async, stream):
        sdk = pytest.importorskip("litellm")
        send = sdk.acompletion if is_async else sdk.completion
        where = {"api_base": url + path, "api_key": "made-up", "num_retries": 0}
        return partial(send, model, HELLO, **where, **(streaming if stream else {}))

    return request


# How to make the request, and the finish reason that comes back.
SDKS = {
    "anthropic": (through_create(anthropic_messages, STREAM), "end_turn"),
    "openai chat": (through_create(openai_chat, WITH_USAGE), "stop"),
    "openai responses": (through_create(openai_responses, STREAM), "completed"),
    "gemini": (gemini, "STOP"),
    "bedrock": (bedrock, "end_turn"),
    "ollama": (ollama, "stop"),
    "litellm to openai": (litellm("openai/gpt-4o", "/v1"), "stop"),
    "litellm to anthropic": (litellm("anthropic/claude-sonnet-4-5"), "stop"),
    "litellm with no stream_options": (litellm("anthropic/claude-sonnet-4-5", "", STREAM), "stop"),
}


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def chunks_of(stream, is_async):
    stream = stream["stream"] if isinstance(stream, dict) else stream
    return [chunk async for chunk in stream] if is_async else list(stream)
