"""The OpenAI Agents adapter, with the SDK's real runner."""

import asyncio
import json
import subprocess
import sys

import pytest

from agent_otel import agent_trace
from agent_otel import conventions as names
from support.models import ModelServer, usage_of
from support.processes import ROOT, cli, run, script

agents = pytest.importorskip("agents")

from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call  # noqa: E402
from agents.tracing.processors import default_processor  # noqa: E402
from openai import AsyncOpenAI  # noqa: E402

from agent_otel.integrations import openai_agents  # noqa: E402

CALL = "chat in=10 out=2"
DONE = assistant_message("Done.")


@pytest.fixture(autouse=True)
def instrumented():
    openai_agents.instrument()
    yield
    agents.set_trace_processors([])


def model(*answers, **options):
    usage = agents.Usage(requests=1, input_tokens=10, output_tokens=2, total_tokens=12)
    steps = [
        ModelStep(error=answer)
        if isinstance(answer, Exception)
        else ModelStep(output=answer if isinstance(answer, list) else [answer], usage=usage)
        for answer in answers
    ]
    return ScriptedModel(steps, **options)


async def whole(agent, given="Hello", **options):
    return await agents.Runner.run(agent, given, **options)


async def streamed(agent, given="Hello", **options):
    result = agents.Runner.run_streamed(agent, given, **options)
    async for _ in result.stream_events():
        pass
    return result


each_runner = pytest.mark.parametrize("runner", [whole, streamed])


@agents.function_tool
def parent_of_child() -> str:
    """Ask a child process for its parent."""
    code = "import os; print(os.environ['TRACEPARENT'])"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


@agents.function_tool
async def broken() -> str:
    """Fail."""
    raise ValueError("a private detail")


@agents.function_tool(needs_approval=True)
def refund(usd: int) -> str:
    """Pay back."""
    return "Paid."


def test_the_sdks_upload_is_off_unless_asked_for_and_other_processors_stay():
    (ours,) = agents.tracing.get_trace_processors()
    theirs = agents.tracing.processors.BatchTraceProcessor(
        agents.tracing.processors.ConsoleSpanExporter()
    )
    agents.set_trace_processors([default_processor(), theirs, ours])

    openai_agents.instrument(upload_to_openai=True)
    assert agents.tracing.get_trace_processors() == (default_processor(), theirs, ours)
    openai_agents.instrument()
    assert agents.tracing.get_trace_processors() == (theirs, ours)


@each_runner
@pytest.mark.parametrize("emit_traces", [False, True])
def test_agents_tools_and_handoffs(recorded, runner, emit_traces):
    steps = model(
        function_call("transfer_to_worker", {}, call_id="c1"),
        [
            function_call("parent_of_child", {}, call_id="c2"),
            function_call("broken", {}, call_id="c3"),
        ],
        DONE,
        emit_traces=emit_traces,
    )
    worker = agents.Agent("worker", model=steps, tools=[parent_of_child, broken])
    triage = agents.Agent("triage", model=steps, handoffs=[worker])
    result = asyncio.run(runner(triage, run_config=agents.RunConfig(group_id="session-1")))

    assert recorded.outline() == [
        "interaction Agent workflow",
        "  invoke_agent triage",
        f"    {CALL}",
        "    handoff worker",
        "  invoke_agent worker",
        f"    {CALL}",
        "    execute_tool parent_of_child",
        "      execution",
        "    execute_tool broken error=tool_error",
        "      execution error=tool_error",
        f"    {CALL}",
    ]
    tool = recorded.one("execute_tool parent_of_child")
    (execution,) = (span for span in recorded.spans if span.parent_id == tool.span_id)
    assert any(execution.span_id in str(getattr(item, "output", "")) for item in result.new_items)
    assert tool.attributes[names.TOOL_CALL_ID] == "c2"
    assert {span.attributes[names.SESSION_ID] for span in recorded.spans} == {"session-1"}
    assert "private detail" not in repr(recorded.spans)
    assert not agent_trace.current()


@each_runner
@pytest.mark.parametrize("kind", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
@pytest.mark.parametrize("sensitive", [True, False])
def test_the_totals_equal_the_servers_own(recorded, runner, kind, sensitive):
    with ModelServer() as server:
        client = AsyncOpenAI(base_url=server.url, api_key="made-up")
        settings = agents.ModelSettings(include_usage=True)
        agent = agents.Agent("a", model=getattr(agents, kind)("m", client), model_settings=settings)
        config = agents.RunConfig(trace_include_sensitive_data=sensitive)
        asyncio.run(runner(agent, run_config=config))

    assert usage_of(recorded.one("model").attributes) == dict(server.totals)
    assert usage_of(recorded.one("interaction").attributes, names.TOTALS) == dict(server.totals)


@each_runner
def test_a_guardrail_that_trips_is_a_refusal_and_no_error(recorded, runner):
    @agents.input_guardrail(run_in_parallel=False)
    def never(context, agent, text):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        asyncio.run(runner(agents.Agent("a", model=model(DONE), input_guardrails=[never])))

    assert recorded.one("hook never").attributes[names.HOOK_BLOCKED] is True
    assert recorded.one("interaction").attributes[names.OUTCOME] == "refused"
    assert not any("error=" in line for line in recorded.outline())


@each_runner
@pytest.mark.parametrize("emit_traces", [False, True])
def test_a_model_that_fails_fails_the_turn(recorded, runner, emit_traces):
    with pytest.raises(TimeoutError):
        asyncio.run(runner(agents.Agent("a", model=model(TimeoutError(), emit_traces=emit_traces))))

    for kind in ("interaction", "subagent", "model"):
        assert recorded.one(kind).attributes[names.ERROR_TYPE] == "TimeoutError"


async def with_approval(runner, decide):
    steps = model(function_call("refund", {"usd": 5}, call_id="c1"), DONE)
    agent = agents.Agent("a", model=steps, tools=[refund])
    paused = await runner(agent)
    state = paused.to_state()
    getattr(state, decide)(paused.interruptions[0])
    await runner(agent, state)


@each_runner
def test_an_approval_resumes_the_same_turn(recorded, runner):
    asyncio.run(with_approval(runner, "approve"))

    assert recorded.outline() == [
        "interaction Agent workflow outcome=suspended",
        "  invoke_agent a",
        f"    {CALL}",
        "  permission_wait",
        "  interaction Agent workflow",
        "    invoke_agent a",
        "      execute_tool refund",
        "        permission_wait decision=allow by=user",
        "        execution",
        f"      {CALL}",
    ]


@each_runner
def test_a_rejection_in_the_harnesss_own_turn_is_a_denial(recorded, runner):
    with agent_trace.interaction("prompt-1"):
        asyncio.run(with_approval(runner, "reject"))

    assert recorded.outline() == [
        "interaction",
        "  invoke_agent a",
        f"    {CALL}",
        "  invoke_agent a",
        "    execute_tool refund decision=deny",
        "      permission_wait decision=deny by=user",
        f"    {CALL}",
    ]


@pytest.mark.parametrize(("decide", "denied"), [("approve", 0), ("reject", 1)])
def test_another_process_resumes_the_same_turn(tmp_path, decide, denied):
    harness = """
    import asyncio, pathlib, sys
    import agents
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
    from agent_otel.integrations import openai_agents

    @agents.function_tool(needs_approval=True)
    def refund() -> str:
        return "Paid."

    async def main(saved, decide=None):
        said = assistant_message("Done.") if decide else function_call("refund", {}, call_id="c")
        agent = agents.Agent("a", model=ScriptedModel([ModelStep(output=[said])]), tools=[refund])
        if decide:
            state = await agents.RunState.from_string(agent, saved.read_text())
            getattr(state, decide)(state.get_interruptions()[0])
            await agents.Runner.run(agent, state)
        else:
            saved.write_text((await agents.Runner.run(agent, "Hello")).to_state().to_string())

    openai_agents.instrument()
    asyncio.run(main(pathlib.Path(sys.argv[1]), *sys.argv[2:]))
    """
    command = [*script(tmp_path, harness), tmp_path / "state.json"]
    run(command)
    run([*command, decide])

    facts = json.loads(cli("audit", "--json").stdout)
    assert [facts[key] for key in ("turns", "tool_calls", "denied_tool_calls")] == [1, 1, denied]


def test_an_agent_used_as_a_tool_nests_in_its_execution(recorded):
    inner = agents.Agent("inner", model=model(DONE)).as_tool("ask", "Ask.")
    steps = model(function_call("ask", {"input": "x"}, call_id="c1"), DONE)
    asyncio.run(whole(agents.Agent("outer", model=steps, tools=[inner])))

    assert recorded.outline()[3:7] == [
        "    execute_tool ask",
        "      execution",
        "        invoke_agent inner",
        f"          {CALL}",
    ]


def test_runs_at_once_keep_to_their_own_traces(recorded):
    async def main():
        results = [
            agents.Runner.run_streamed(agents.Agent(f"s{n}", model=model(DONE)), "Hello")
            for n in range(10)
        ]
        await asyncio.gather(*(whole(agents.Agent(f"w{n}", model=model(DONE))) for n in range(10)))
        for result in results:
            async for _ in result.stream_events():
                pass

    asyncio.run(main())
    assert len({span.trace_id for span in recorded.all("subagent")}) == 20
    assert len(recorded.spans) == 60


def test_the_example_runs_with_no_key():
    done = run([sys.executable, ROOT / "examples" / "openai_agents_support.py"])

    facts = json.loads(cli("audit", "--json").stdout)
    assert done.stderr == ""
    assert [facts[key] for key in ("traces", "tool_calls", "handoffs", "error_spans")] == [
        1,
        2,
        1,
        0,
    ]
    assert facts["usage"]["input_tokens"] == 1600
