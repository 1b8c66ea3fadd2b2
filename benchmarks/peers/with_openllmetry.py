import os

from opentelemetry import trace
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import task, tool, workflow
from traceloop.sdk.tracing.manual import LLMUsage, track_llm_call

# Without `api_endpoint` it would send to its cloud.
Traceloop.init(api_endpoint=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], telemetry_enabled=False)


@workflow(name="interaction")
def first_span():
    pass


@task(name="permission_wait")
def wait():
    trace.get_current_span().set_attributes({"decision": "allow", "by": "rule"})


@task(name="execution")
def execute():
    trace.get_current_span().set_attribute("process.exit.code", 0)


@tool(name="bash")
def bash():
    wait()
    execute()


@task(name="pre_tool")
def hook():
    pass


@workflow(name="interaction")
def turn(prompt_id):
    for _ in range(4):
        with track_llm_call(vendor="anthropic", type="chat") as call:
            call.report_request(model="m", messages=[])
            call.report_usage(LLMUsage(prompt_tokens=1200, completion_tokens=80, total_tokens=1280))
    for _ in range(3):
        bash()
    for _ in range(2):
        hook()


def flush():
    trace.get_tracer_provider().force_flush()
