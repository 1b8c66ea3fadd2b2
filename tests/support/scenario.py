"""The model of the one scenario that every framework runs, and the programs that run it."""

import textwrap

import pytest

from support import wire
from support.environments import python_with
from support.models import OFFLINE, ModelServer
from support.processes import ROOT, run, script

PROGRAMS = ROOT / "tests" / "fixtures" / "frameworks"
PLANTED = "the walrus owes me nine pounds"
_STEPS = [("lookup", "weather", "explode"), ("publish", "delete"), ()]


def scripted(*, approvals, answer_tool=None):
    """Three replies, 6,000 tokens in, 300 cached and 60 out. `delete` is only for approvals."""
    server = ModelServer()
    for names in _STEPS:
        asked = [name for name in names if approvals or name != "delete"]
        tools = [(name, {"text": PLANTED}) for name in asked]
        if not tools and answer_tool:
            tools = [(answer_tool, {"answer": PLANTED})]
        counts = {"fresh": 1900, "cache_read": 100, "cache_write": 0, "output": 20, "reasoning": 0}
        words = () if tools else (PLANTED,)
        server.script.append(wire.Answer(model="gpt-4o", words=words, tools=tools, **counts))
    return server


def environment(server, home):
    """Each library's own telemetry and look-ups are off."""
    return {
        "AGENT_OTEL_STRICT": "1",
        "HOME": str(home),
        "PYTHONPATH": str(PROGRAMS),
        "MODEL_URL": f"{server.url}/v1",
        "OPENAI_API_KEY": "made-up",
        "PLANTED": PLANTED,
        "ANONYMIZED_TELEMETRY": "false",
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_TRACKING": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TRACING_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "AGNO_TELEMETRY": "false",
        "HAYSTACK_TELEMETRY_ENABLED": "false",
        "LANGSMITH_TRACING": "false",
        "LOGFIRE_SEND_TO_LOGFIRE": "false",
        "PYDANTIC_AI_NO_BANNER": "1",
        **OFFLINE,
    }


# What a user of each framework installs, with no versions named.
REQUIREMENTS = {
    "langgraph": (
        "langchain",
        "langgraph",
        "langgraph-checkpoint-sqlite",
        "langchain-anthropic",
        "langchain-openai",
        "openinference-instrumentation-langchain",
    ),
    "pydantic_ai": ("pydantic-ai-slim[openai]", "logfire"),
    "strands": ("strands-agents[openai]",),
    "google_adk": ("google-adk", "litellm"),
    "agent_framework": ("agent-framework-core", "agent-framework-openai"),
    "crewai": ("crewai",),
    "llama_index": ("llama-index-core", "llama-index-llms-openai"),
    "smolagents": ("smolagents[openai]",),
    "agno": ("agno", "openai"),
    "autogen": ("autogen-agentchat", "autogen-ext[openai]"),
    "sdks": ("groq", "mistralai", "aiobotocore"),
}


def on(framework):
    """Marks for a test that needs this framework. Its tests share one worker, which installs it."""
    return [pytest.mark.frameworks, pytest.mark.xdist_group(framework), pytest.mark.timeout(1200)]


def python_for(framework):
    return python_with(f"on-{framework}", str(ROOT), *REQUIREMENTS[framework])


def run_on(framework, server, folder, source, env=None):
    """Run `source` there, after `instrument()`, and give what it prints."""
    head = "import agent_otel\nagent_otel.instrument()\nfrom toolbox import *\n"
    _, program = script(folder, head + textwrap.dedent(source))
    env = {**environment(server, folder), **(env or {})}
    return run([python_for(framework), program], env=env, cwd=folder).stdout
