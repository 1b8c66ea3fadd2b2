"""A virtual environment for each contender, so that none pays for another's packages."""

from benchmarks import ROOT
from support.environments import python_with

_OTEL = ["opentelemetry-sdk==1.46.2", "opentelemetry-exporter-otlp-proto-http==1.46.2"]
REQUIREMENTS = {
    "agent-otel": [str(ROOT)],
    "sdk": _OTEL,
    "util-genai": [*_OTEL, "opentelemetry-util-genai==1.3b0"],
    "openinference": [*_OTEL, "openinference-instrumentation==0.1.86"],
    # It imports httpx without declaring it, and has no release that fits OpenTelemetry 1.46.
    "openllmetry": [
        "traceloop-sdk==0.62.4",
        "httpx",
        "opentelemetry-sdk==1.45.2",
        "opentelemetry-exporter-otlp-proto-http==1.45.2",
        "opentelemetry-exporter-otlp-proto-grpc==1.45.2",
        "opentelemetry-instrumentation==0.66b2",
    ],
    "langfuse": ["langfuse==5.4.0"],
    "logfire": ["logfire==6.3.0"],
}


_SDKS = [
    "openai==3.77.0",
    "anthropic==2.25.0",
    "langchain==1.7.1",
    "langgraph==1.3.6",
    "langchain-openai",
]
_TRACED = ("openai", "anthropic", "langchain")
# What each contender needs besides, to trace those.
_INSTRUMENTORS = {
    "util-genai": [f"opentelemetry-instrumentation-genai-{name}==1.3b0" for name in _TRACED],
    "openinference": [
        "openinference-instrumentation-openai==0.1.81",
        "openinference-instrumentation-anthropic==3.1.0",
        "openinference-instrumentation-langchain==0.1.90",
    ],
}


def sdk_python_for(name):
    return python_with(f"{name}-sdks", *REQUIREMENTS[name], *_SDKS, *_INSTRUMENTORS.get(name, ()))


def python_for(name):
    return python_with(name, *REQUIREMENTS[name])
