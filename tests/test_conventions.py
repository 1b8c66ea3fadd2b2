"""The standard names that we spell out are those of opentelemetry-semantic-conventions."""

import re
from pathlib import Path

import opentelemetry.semconv

from agent_otel import conventions

# Names from the GenAI conventions' draft or from agent clients, which the package does not have.
NOT_IN_THE_PACKAGE = {
    "gen_ai.evaluation.result",
    "gen_ai.execute_tool.duration",
    "gen_ai.invoke_agent.duration",
    "gen_ai.skill.name",
    "gen_ai.transfer.target.name",
    "gen_ai.usage.cache_write.input_tokens",
    "prompt.id",
}


def test_every_standard_name_is_in_the_package_or_known_not_to_be():
    # Its constants for conventions in development are private, so their text is read instead.
    files = Path(opentelemetry.semconv.__path__[0]).rglob("*.py")
    known = {
        name for file in files for name in re.findall(r'"([a-z_.]+)"', file.read_text("utf-8"))
    }
    ours = {
        name
        for constant, value in vars(conventions).items()
        if constant.isupper() and not constant.startswith(("ENV_", "SCOPE_"))
        for name in (value.values() if isinstance(value, dict) else [value])
        if isinstance(name, str) and "." in name and not name.startswith("agent_otel.")
    }

    assert len(ours & known) > 25
    assert ours - known - NOT_IN_THE_PACKAGE == set()
