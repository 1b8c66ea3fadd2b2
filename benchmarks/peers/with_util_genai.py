from opentelemetry.util.genai.handler import TelemetryHandler
from with_sdk import provider, run_hooks, wait_and_execute

handler = TelemetryHandler(tracer_provider=provider)
flush = provider.force_flush


def first_span():
    with handler.invoke_local_agent() as agent:
        agent.attributes["prompt.id"] = "p"


def turn(prompt_id):
    with handler.invoke_local_agent() as agent:
        agent.attributes["prompt.id"] = prompt_id
        for _ in range(4):
            with handler.inference("anthropic", request_model="m") as call:
                call.input_tokens, call.output_tokens = 1200, 80
        for _ in range(3):
            with handler.tool("bash"):
                wait_and_execute()
        run_hooks()
