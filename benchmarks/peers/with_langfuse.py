import os

from langfuse import Langfuse

# Without `base_url` it would send to its cloud.
client = Langfuse(
    public_key="made-up", secret_key="made-up", base_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
)
observe = client.start_as_current_observation
flush = client.flush


def first_span():
    with observe(as_type="agent", name="interaction", metadata={"prompt_id": "p"}):
        pass


def turn(prompt_id):
    with observe(as_type="agent", name="interaction", metadata={"prompt_id": prompt_id}):
        for _ in range(4):
            with observe(as_type="generation", name="chat m", model="m") as call:
                call.update(usage_details={"input": 1200, "output": 80})
        for _ in range(3):
            with observe(as_type="tool", name="bash"):
                with observe(as_type="span", name="permission_wait") as wait:
                    wait.update(metadata={"decision": "allow", "by": "rule"})
                with observe(as_type="span", name="execution") as run:
                    run.update(metadata={"exit_code": 0})
        for _ in range(2):
            with observe(as_type="span", name="hook pre_tool"):
                pass
