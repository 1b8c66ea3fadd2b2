"""Makes real SDK calls over an in-process transport, as `sdk_calls` asks for them on stdin."""

import itertools
import json
import os
import sys
import time
from pathlib import Path

import httpx2

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support import wire

LIBRARY, SDK, WORKLOAD = sys.argv[1:]
WARM_UP = 20
numbers = itertools.count()


def client_for(reply):
    """`reply` gives the body of an answer, in which each call gets an id of its own."""

    def answer(request):
        body = reply().replace(b"NUMBER", str(next(numbers)).encode())
        kind = "text/event-stream" if WORKLOAD == "stream" else "application/json"
        return httpx2.Response(200, content=body, headers={"content-type": kind})

    return httpx2.Client(transport=httpx2.MockTransport(answer))


def sdk_call():
    whole, chunks, _ = wire.SHAPES["chat" if SDK == "openai" else "messages"]
    answer = wire.Answer("NUMBER", words=("word ",) * (500 if WORKLOAD == "stream" else 20))
    body = json.dumps(whole(answer)).encode()
    if WORKLOAD == "stream":
        name = "" if SDK == "openai" else "event: {type}\n"
        body = "".join(
            f"{name.format(**c)}data: {json.dumps(c)}\n\n" for c in chunks(answer)
        ).encode()
    count, length = (100, 400) if WORKLOAD == "large" else (3, 10)
    roles = ("user", "assistant")
    messages = [{"role": roles[at % 2], "content": "word " * length} for at in range(count)]
    request = {"model": "model-2027", "messages": messages, "max_tokens": 99}
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [{"name": f"tool_{at}", "description": "word " * 20} for at in range(20)]
    if SDK == "openai":
        import openai

        api = openai.OpenAI(
            api_key="made-up", http_client=client_for(lambda: body)
        ).chat.completions
        tools = [{"type": "function", "function": {**tool, "parameters": schema}} for tool in tools]
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
    else:
        import anthropic

        api = anthropic.Anthropic(api_key="made-up", http_client=client_for(lambda: body)).messages
        tools, streaming = [{**tool, "input_schema": schema} for tool in tools], {"stream": True}
    if WORKLOAD == "stream":
        return lambda: sum(1 for _ in api.create(**request, **streaming))
    more = {"tools": tools} if WORKLOAD == "large" else {}
    return lambda: api.create(**request, **more)


def graph_turn(callbacks):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def look(query: str):
        """Looks something up."""
        return "found"

    asked = ([("look", {"query": "a"}), ("look", {"query": "b"})], [("look", {"query": "c"})], [])
    replies = [json.dumps(wire.chat(wire.Answer("NUMBER", tools=t))).encode() for t in asked]
    transport = client_for(itertools.cycle(replies).__next__)
    agent = create_agent(
        ChatOpenAI(model="model-2027", api_key="made-up", http_client=transport), [look]
    )
    return lambda: agent.invoke({"messages": [("user", "Hello")]}, {"callbacks": callbacks})


def instrumented():
    """Set the library up. Return what flushes it, and the callbacks that LangChain needs."""
    if LIBRARY == "none":
        return lambda: None, []
    if LIBRARY == "empty span":
        from agent_otel import agent_trace

        return lambda: agent_trace.flush(60), []
    if LIBRARY == "agent-otel":
        import agent_otel

        agent_otel.instrument()
        return lambda: agent_otel.agent_trace.flush(60), []
    if LIBRARY == "logfire":
        import logfire

        logfire.configure(send_to_logfire=False, console=False)
        getattr(logfire, f"instrument_{SDK}")()
        return logfire.force_flush, []
    if LIBRARY == "langfuse":
        from langfuse import Langfuse

        # Without `base_url` it would send to its cloud.
        sink = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
        client = Langfuse(
            public_key="made-up", secret_key="made-up", base_url=sink, mask=lambda **_: None
        )
        if SDK == "openai":
            __import__("langfuse.openai")
            return client.flush, []
        from langfuse.langchain import CallbackHandler

        return client.flush, [CallbackHandler()]
    from batch_export import exporting
    from opentelemetry.sdk.trace import TracerProvider

    package = {
        "util-genai": "opentelemetry.instrumentation.genai",
        "openinference": "openinference.instrumentation",
        "openllmetry": "opentelemetry.instrumentation",
    }[LIBRARY]
    name = "langchain" if SDK == "langgraph" else SDK
    module = __import__(f"{package}.{name}", fromlist=["_"])
    instrumentor = next(
        value for key, value in vars(module).items() if key.lower() == f"{name}instrumentor"
    )
    provider = exporting(TracerProvider())
    instrumentor().instrument(tracer_provider=provider)
    return provider.force_flush, []


def in_an_empty_span(call):
    """The least that we could cost: one span around the call, which reads nothing of it."""
    from agent_otel import agent_trace

    def traced():
        with agent_trace.model("model-2027", "openai"):
            call()

    return traced


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    flush, callbacks = instrumented()
    call = graph_turn(callbacks) if SDK == "langgraph" else sdk_call()
    if LIBRARY == "empty span":
        call = in_an_empty_span(call)
    for line in sys.stdin:
        if line == "ready\n":
            for _ in range(WARM_UP):
                call()
            flush()
            began, in_calls, answer = time.process_time_ns(), 0, WARM_UP
        elif line == "flush\n":
            flush()
            answer = time.process_time_ns() - began - in_calls
        else:
            before = time.thread_time_ns()
            for _ in range(int(line)):
                call()
            answer = time.thread_time_ns() - before
            in_calls += answer
        print(answer, flush=True)


main()
