from batch_export import exporting
from opentelemetry.sdk.trace import TracerProvider

provider = exporting(TracerProvider())
span = provider.get_tracer("benchmark").start_as_current_span
flush = provider.force_flush

CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.provider.name": "anthropic",
}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "bash"}


def first_span():
    with span("interaction", attributes={"prompt.id": "p"}):
        pass


def turn(prompt_id):
    with span("interaction", attributes={"prompt.id": prompt_id}):
        for _ in range(4):
            with span("chat m", attributes=CHAT) as call:
                call.set_attributes(
                    {"gen_ai.usage.input_tokens": 1200, "gen_ai.usage.output_tokens": 80}
                )
        for _ in range(3):
            with span("execute_tool bash", attributes=TOOL):
                wait_and_execute()
        run_hooks()


def wait_and_execute():
    with span("permission_wait") as wait:
        wait.set_attributes({"decision": "allow", "by": "rule"})
    with span("execution") as run:
        run.set_attribute("process.exit.code", 0)


def run_hooks():
    for _ in range(2):
        with span("hook pre_tool"):
            pass
