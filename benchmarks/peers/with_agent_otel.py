import os

from agent_otel import agent_trace


def first_span():
    with agent_trace.interaction("p"):
        pass


def turn(prompt_id):
    with agent_trace.interaction(prompt_id):
        for _ in range(4):
            with agent_trace.model("m", provider="anthropic") as call:
                call.usage(input_tokens=1200, output_tokens=80)
        for _ in range(3):
            with agent_trace.tool("bash"):
                with agent_trace.permission_wait() as wait:
                    wait.allow(by="rule")
                with agent_trace.execution() as run:
                    run.exited(0)
        for _ in range(2):
            with agent_trace.hook("pre_tool"):
                pass


def flush():
    if os.environ.get("AGENT_OTEL_EXPORT") != "sidecar":  # There, `agent-otel ship` sends.
        agent_trace.flush(60)
