"""Keeps tests and benchmarks away from the user's own collector, journal and provider keys."""

import os

INHERITED = (
    "OTEL_",
    "AGENT_OTEL_",
    "TRACEPARENT",
    "TRACESTATE",
    "BAGGAGE",
    "ANTHROPIC_",
    "AWS_",
    "AZURE_",
    "CLAUDE",
    "CODEX_",
    "DD_",
    "GEMINI_",
    "GOOGLE_",
    "LANGFUSE_",
    "LITELLM_",
    "LOGFIRE_",
    "OLLAMA_",
    "OPENAI_",
    "TRACELOOP_",
)


def inherited_names():
    return [
        name for name in os.environ if name.startswith(INHERITED) or name.upper().endswith("_PROXY")
    ]
