"""One scenario on each framework's real package, with `instrument()` and unchanged under `run`."""

import json

import pytest

from agent_otel import conventions as names
from support import scenario
from support.processes import cli, run
from support.scenario import PLANTED, PROGRAMS, REQUIREMENTS

# Turns, tool calls, failed and denied. Where a framework has no approvals, nothing is denied.
EXPECTED = {
    "langgraph": (1, 5, 1, 1),
    "pydantic_ai": (1, 5, 1, 1),
    "strands": (2, 5, 1, 1),
    "google_adk": (2, 5, 1, 1),
    "agent_framework": (2, 5, 1, 1),
    "crewai": (1, 5, 1, 1),
    "llama_index": (1, 4, 1, 0),
    "smolagents": (1, 4, 1, 0),
    "autogen": (1, 4, 1, 0),
    "agno": (3, None, None, None),
}
START = "import agent_otel, runpy, sys; agent_otel.instrument(); {}; runpy.run_path(sys.argv[1])"
OWN_PROVIDER = (
    "from opentelemetry import trace; from opentelemetry.sdk.trace import TracerProvider;"
    "trace.set_tracer_provider(TracerProvider())"
)
WAYS = {
    "instrument": lambda python: [python, "-c", START.format("pass")],
    "run": lambda python: [python, "-m", "agent_otel", "run", "--", python],
    "own provider": lambda python: [python, "-c", START.format(OWN_PROVIDER)],
    "own provider under run": lambda python: [
        *WAYS["run"](python),
        "-c",
        START.format(OWN_PROVIDER),
    ],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", [pytest.param(name, marks=scenario.on(name)) for name in EXPECTED])
def test_the_scenario_gives_the_right_facts_and_no_text(name, way, tmp_path, journal, collector):
    turns, calls, failed, denied = EXPECTED[name]
    answer_tool = "final_answer" if name == "smolagents" else None
    with scenario.scripted(approvals=bool(denied), answer_tool=answer_tool) as server:
        command = [*WAYS[way](scenario.python_for(name)), PROGRAMS / f"on_{name}.py"]
        env = {**scenario.environment(server, tmp_path), **collector.env()}
        done = run(command, env=env, cwd=tmp_path, timeout=300)

    assert PLANTED in done.stdout and "agent-otel" not in done.stderr
    facts = json.loads(cli("audit", "--json").stdout)
    usage = {"input_tokens": 6000, "cache_read_tokens": 300, "output_tokens": 60}
    assert {field: facts["usage"][field] for field in usage} == usage
    assert (facts["turns"], facts["model_calls"], facts["unfinished"]) == (turns, 3, 0)
    counts = [facts[f"{part}tool_calls"] for part in ("", "failed_", "denied_")]
    assert counts == [calls, failed, denied]
    assert ("tool_calls" in facts["not_observed"]) is (calls is None)
    sent = collector.accepted("traces")
    if "provider" not in way:
        sums = {f: sum(s["attributes"].get(names.USAGE[f], 0) for s in sent) for f in usage}
        assert sums == usage
    stored = "".join(file.read_text("utf-8") for file in journal.rglob("*") if file.is_file())
    assert "walrus" not in stored + repr(sent)


def test_every_framework_that_can_be_instrumented_has_its_scenario():
    frameworks = {file.stem.removeprefix("on_") for file in PROGRAMS.glob("on_*.py")}
    assert frameworks == EXPECTED.keys() <= REQUIREMENTS.keys()
