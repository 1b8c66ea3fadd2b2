from batch_export import exporting
from openinference.instrumentation import TracerProvider, get_llm_attributes

provider = exporting(TracerProvider())
span = provider.get_tracer("benchmark").start_as_current_span
flush = provider.force_flush


def first_span():
    with span("interaction", openinference_span_kind="agent", attributes={"prompt.id": "p"}):
        pass


def turn(prompt_id):
    with span("interaction", openinference_span_kind="agent", attributes={"prompt.id": prompt_id}):
        for _ in range(4):
            with span("chat m", openinference_span_kind="llm") as call:
                tokens = {"prompt": 1200, "completion": 80}
                call.set_attributes(
                    get_llm_attributes(provider="anthropic", model_name="m", token_count=tokens)
                )
        for _ in range(3):
            with span("bash", openinference_span_kind="tool", attributes={"tool.name": "bash"}):
                with span("permission_wait", openinference_span_kind="chain") as wait:
                    wait.set_attributes({"decision": "allow", "by": "rule"})
                with span("execution", openinference_span_kind="chain") as run:
                    run.set_attribute("process.exit.code", 0)
        for _ in range(2):
            with span("hook pre_tool", openinference_span_kind="chain"):
                pass
