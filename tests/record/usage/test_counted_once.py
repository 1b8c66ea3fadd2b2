"""Adding up `gen_ai.usage.*` at the collector counts each call once, whoever else traces it.

A global provider can be set once in a process, so each case is a process.
"""

import json
from collections import Counter

import pytest

from agent_otel import conventions as names
from support import wire
from support.collector import Collector
from support.models import usage_of
from support.processes import cli, run, script

HOSTS = {
    "an SDK provider": """
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    """,
    "Logfire": """
        import logfire
        logfire.configure(send_to_logfire=False, console=False, metrics=False)
    """,
    "configure()": """
        import agent_otel
        agent_otel.configure()
    """,
}
PRELUDE = """
        import asyncio, sys
        url, hello = sys.argv[1], [{"role": "user", "content": "Hello"}]
"""
ANTHROPIC = """
        import anthropic
        client = anthropic.Anthropic(base_url=url, api_key="made-up")
        ask = {"model": "m", "max_tokens": 9, "messages": hello}

        @anthropic.beta_tool
        @agent_trace.tool
        def ping() -> str:
            "Answer."
            return "pong"

        with agent_trace.interaction():
            with agent_trace.model("m") as call:
                call.stream(client.beta.messages.tool_runner(**ask, tools=[ping])).until_done()
            with agent_trace.model("m") as call:
                call.record(client.messages.create(**ask))
            with agent_trace.model("m") as call:
                list(call.stream(client.messages.create(**ask, stream=True)))
            with agent_trace.model("m") as call, call.stream(client.messages.stream(**ask)) as s:
                list(s.text_stream)
            reply = client.messages.create(**ask)
            with agent_trace.model("m") as call:
                call.record(reply)
            later = agent_trace.model("m")(client.messages.stream)(**ask)
        with later as stream:
            stream.get_final_message()
"""
OPENAI = """
        import openai
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
        OpenAIInstrumentor().instrument()
        create = openai.OpenAI(base_url=url, api_key="made-up").chat.completions.create
        with agent_trace.interaction():
            with agent_trace.model("m") as call:
                call.record(create(model="m", messages=hello))
            with agent_trace.model("m") as call:
                streaming = {"stream": True, "stream_options": {"include_usage": True}}
                list(call.stream(create(model="m", messages=hello, **streaming)))
"""
LITELLM = """
        import litellm
        from litellm.integrations.custom_logger import CustomLogger

        class Done(CustomLogger):
            calls = set()

            def log_success_event(self, kwargs, response_obj, start_time, end_time):
                self.calls.add(response_obj.id)

            async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
                self.calls.add(response_obj.id)

        litellm.callbacks = ["otel", Done()]
        ask = {"model": "openai/gpt-4o", "messages": hello, "api_base": url, "api_key": "made-up"}
        streaming = {"stream": True, "stream_options": {"include_usage": True}}

        async def main():
            with agent_trace.interaction():
                with agent_trace.model("m") as call:
                    call.record(await litellm.acompletion(**ask))
                with agent_trace.model("m") as call:
                    async for _ in call.stream(await litellm.acompletion(**ask, **streaming)):
                        pass
                with agent_trace.model("m") as call:
                    call.record(litellm.completion(**ask))
                list(agent_trace.model("m")(litellm.completion)(**ask, **streaming))
                traced = agent_trace.model("m")(litellm.acompletion)
                async for _ in await traced(**ask, **streaming):
                    pass
                while len(Done.calls) < 5:  # It writes its spans in the background.
                    await asyncio.sleep(0.01)

        asyncio.run(main())
"""


def spans_sent(tmp_path, server, host, harness, env=None):
    if host == "Logfire":
        pytest.importorskip("logfire")
    with Collector() as collector:
        command = [*script(tmp_path, HOSTS[host] + PRELUDE + harness), server.url]
        run(command, env={**collector.env("traces"), **(env or {})}, cwd=tmp_path)
        return collector.spans


def assert_counted_once(spans, server):
    sums = sum((Counter(usage_of(span["attributes"])) for span in spans), Counter())
    (turn,) = (span for span in spans if span["name"] == "interaction")
    local = json.loads(cli("audit", "--json").stdout)["usage"]

    assert len({span["span_id"] for span in spans}) == len(spans)
    for field in ("input_tokens", "output_tokens"):
        assert sums[field] == server.totals[field]
    assert usage_of(turn["attributes"], names.TOTALS) == local == dict(server.totals)


@pytest.mark.parametrize("host", HOSTS)
def test_beside_the_anthropic_sdks_own_spans(tmp_path, server, host):
    pytest.importorskip("anthropic")
    server.script.append(wire.Answer(tools=[("ping", {})]))
    spans = spans_sent(tmp_path, server, host, ANTHROPIC)

    assert sum(span["name"] == "anthropic.messages.create" for span in spans) == 7
    assert len({span["trace_id"] for span in spans}) == 1
    assert_counted_once(spans, server)
    assert json.loads(cli("audit", "--json").stdout)["tool_calls"] == 1


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("closed", ["    ", ""], ids=["in the turn", "after it"])
def test_a_stream_made_before_our_block_and_abandoned(tmp_path, server, host, closed):
    pytest.importorskip("anthropic")
    harness = f"""
        import anthropic
        client = anthropic.Anthropic(base_url=url, api_key="made-up")
        with agent_trace.interaction():
            stream = client.messages.create(model="m", max_tokens=9, messages=hello, stream=True)
            with agent_trace.model("m") as call:
                next(call.stream(stream))
        {closed}stream.close()
    """
    spans = spans_sent(tmp_path, server, host, harness)
    sent = sum(span["attributes"].get(names.USAGE["input_tokens"], 0) for span in spans)
    local = json.loads(cli("audit", "--json").stdout)

    assert sent == local["usage"]["input_tokens"] == server.totals["input_tokens"]
    assert local["model_calls"] == 1


@pytest.mark.parametrize("host", HOSTS)
def test_beside_opentelemetrys_openai_instrumentor(tmp_path, server, host):
    pytest.importorskip("opentelemetry.instrumentation.genai.openai")
    spans = spans_sent(tmp_path, server, host, OPENAI)

    assert sum(span["scope"] != "agent_otel" for span in spans) == 2
    assert_counted_once(spans, server)


@pytest.mark.parametrize(
    ("host", "own_spans"), [("an SDK provider", 0), *((host, 5) for host in HOSTS)]
)
def test_beside_litellm_which_by_default_writes_on_our_span(tmp_path, server, host, own_spans):
    pytest.importorskip("litellm")
    switch = {"USE_OTEL_LITELLM_REQUEST_SPAN": "true"} if own_spans else {}
    spans = spans_sent(tmp_path, server, host, LITELLM, switch)

    assert sum(span["name"] == "litellm_request" for span in spans) == own_spans
    assert sum(span["name"] == "raw_gen_ai_request" for span in spans) == 5
    assert_counted_once(spans, server)
