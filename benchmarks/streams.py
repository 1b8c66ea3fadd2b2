"""The cost of `stream()` for each chunk, and of `record()` for each response, by provider.

Each figure is CPU time with us less CPU time without us, the least of several rounds. The SDKs'
own classes are measured where the SDK is installed.
"""

import asyncio
import importlib
import os
import time
from functools import partial

from agent_otel import agent_trace
from agent_otel.testing import capture
from benchmarks.tables import print_table
from support import wire
from support.models import OFFLINE

ROUNDS = 7


# A row's shape, and the SDK's classes for a whole response and for a chunk.
SDKS = {
    "Anthropic": ("messages", "anthropic.types", "Message", "RawMessageStreamEvent"),
    "OpenAI Chat": ("chat", "openai.types.chat", "ChatCompletion", "ChatCompletionChunk"),
    "OpenAI Responses": ("responses", "openai.types.responses", "Response", "ResponseStreamEvent"),
    "Gemini": ("gemini", "google.genai.types", *["GenerateContentResponse"] * 2),
    "LiteLLM": ("chat", "litellm.types.utils", "ModelResponse", "ModelResponseStream"),
    "Ollama": ("ollama", "ollama", "ChatResponse", "ChatResponse"),
}


def cases():
    """Each row's name, its shape, and what makes its responses and its chunks from JSON data."""
    for shape in wire.SHAPES:
        yield f"dicts: {shape}", shape, dict, dict
    os.environ.update(OFFLINE)
    for name, (shape, module, *classes) in SDKS.items():
        try:
            sdk = importlib.import_module(module)
        except ImportError:
            continue
        yield name, shape, *(_maker(getattr(sdk, kind)) for kind in classes)


def _maker(kind):
    import pydantic

    return pydantic.TypeAdapter(kind).validate_python


def _least_microseconds(work):
    def once():
        started = time.thread_time_ns()
        work()
        return (time.thread_time_ns() - started) / 1000

    return min(once() for _ in range(ROUNDS))


def per_chunk(chunks, *, is_async=False, content="off"):
    """Microseconds that `stream()` adds to each of `chunks`."""

    async def source():
        for chunk in chunks:
            yield chunk

    async def read_async(watch):
        async for _ in watch(source()):
            pass

    def read(watch):
        if is_async:
            asyncio.run(read_async(watch))
        else:
            for _ in watch(chunk for chunk in chunks):
                pass

    def traced():
        with agent_trace.model("m") as call:
            read(call.stream)

    with capture(content=content):
        added = _least_microseconds(traced) - _least_microseconds(lambda: read(lambda same: same))
    return added / len(chunks)


def per_record(make, *, calls=200, content="off"):
    """Microseconds that `record()` adds to a model span. `make` gives a response with an id."""
    # Labels are scrubbed once and remembered, so each call needs a response id of its own.
    unused = [make(f"{number:024}") for number in range(calls * ROUNDS)]

    def spans(record):
        for _ in range(calls):
            with agent_trace.model("m") as call:
                if record:
                    call.record(unused.pop())

    with capture(content=content):
        added = _least_microseconds(lambda: spans(True)) - _least_microseconds(lambda: spans(False))
    return added / calls


def _response(whole, make, length, response_id):
    return make(whole(wire.Answer(response_id, words=(("word " * length)[:length],))))


def rows(quick=False):
    streamed = wire.Answer(words=("word ",) * (500 if quick else 5000))
    for name, shape, make_whole, make_chunk in cases():
        whole, chunks_of, _ = wire.SHAPES[shape]
        chunks = [make_chunk(chunk) for chunk in chunks_of(streamed)]
        yield [
            name,
            per_chunk(chunks),
            per_chunk(chunks, is_async=True),
            per_chunk(chunks, content="local"),
            per_record(partial(_response, whole, make_whole, 12)),
            per_record(large := partial(_response, whole, make_whole, 100_000), calls=50),
            per_record(large, calls=10, content="local"),
        ]


def main(quick: bool = False):
    header = [
        "µs added",
        "Chunk",
        "Async chunk",
        "Chunk, content on",
        "`record`, 12 B",
        "`record`, 100 kB",
        "100 kB, content on",
    ]
    print_table(header, rows(quick))


if __name__ == "__main__":
    main()
